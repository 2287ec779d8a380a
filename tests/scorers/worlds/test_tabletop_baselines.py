import pytest

from tests.support.tabletop import TASKS, successes


@pytest.mark.parametrize("task", TASKS)
def test_published_policy_solves_its_task(task):
    assert successes(task, "published", range(1000, 1003)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_published_policy_meets_its_target(task):
    assert successes(task, "published", range(1100, 1120)) >= (18 if task in TASKS[:3] else 14)


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["idle", "random", "fling"])
@pytest.mark.parametrize("task", TASKS)
def test_blind_baseline_scores_under_five_percent(task, baseline):
    assert successes(task, baseline, range(1000, 1021)) / 21 < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_one_seeds_actions_score_under_twenty_percent_on_others(task):
    assert successes(task, "replay", range(1000, 1031)) / 30 < 0.2


def test_the_replay_baseline_does_succeed_on_its_own_seed():
    assert successes("stack", "replay", [1000, 1000]) == 1
