import pytest

from tests.support.tabletop import TASKS, successes


def sweep(sample, whole):
    """The number of episodes in the full tier, and in the release tier."""
    sizes = [pytest.param(sample, marks=pytest.mark.slow), pytest.param(whole, marks=pytest.mark.release)]
    return pytest.mark.parametrize("episodes", sizes)


@pytest.mark.parametrize("task", TASKS)
def test_published_policy_solves_its_task(task):
    assert successes(task, "published", range(1000, 1003)) == 3


@pytest.mark.release
@pytest.mark.parametrize("task", TASKS)
def test_published_policy_meets_its_target(task):
    assert successes(task, "published", range(1100, 1120)) >= (18 if task in TASKS[:3] else 14)


@sweep(2, 21)
@pytest.mark.parametrize("baseline", ["idle", "random", "fling"])
@pytest.mark.parametrize("task", TASKS)
def test_blind_baseline_scores_under_five_percent(task, baseline, episodes):
    assert successes(task, baseline, range(1000, 1000 + episodes)) / episodes < 0.05


@sweep(4, 30)
@pytest.mark.parametrize("task", TASKS)
def test_one_seeds_actions_score_under_twenty_percent_on_others(task, episodes):
    assert successes(task, "replay", range(1000, 1001 + episodes)) / episodes < 0.2


def test_the_replay_baseline_does_succeed_on_its_own_seed():
    assert successes("stack", "replay", [1000, 1000]) == 1
