import json

import pytest
from scipy.stats import binomtest, fisher_exact

from dimos_policy import Refused, api, stats
from tests.support.command import invoke, record_of
from tests.support.runs import edit_json, invented_run, invented_suite


@pytest.fixture
def make(explored, tmp_path):
    return lambda name, outcomes, **options: invented_run(explored, tmp_path / name, outcomes, **options)


def test_episodes_are_paired_by_task_and_seed_and_the_rest_is_named(make):
    a = make("a", {"lift": "1100000011", "stack": "1111111111"})
    b = make("b", {"lift": "0111111110", "place": "0000000000"}, first_seed=1)
    result = api.compare(a, b)
    assert (result.paired, result.episodes_a, result.successes_a, result.successes_b) == (True, 9, 3, 8)
    assert (result.only_a, result.only_b, result.difference) == (1, 6, pytest.approx(5 / 9))
    assert result.p_value == pytest.approx(binomtest(1, 7).pvalue)
    assert [(each.seed, each.succeeded) for each in result.flipped] == [
        (1, "a"),
        *((n, "b") for n in range(2, 8)),
    ]
    assert result.unpaired_a == ("lift, seeds 0", "stack, seeds 0-9")
    assert result.unpaired_b == ("lift, seeds 10", "place, seeds 1-10")
    assert "Only B succeeded: lift, seeds 2-7" in str(result)
    assert "No difference is shown" in str(result)
    assert f"A: {a}  [off-protocol, scripted]" in str(result)


def test_runs_on_other_seeds_get_an_unpaired_test_that_says_so(make):
    result = api.compare(
        make("a", {"lift": "1" * 9 + "0"}), make("b", {"lift": "1" + "0" * 11}, first_seed=100)
    )
    assert (result.paired, result.test, result.flipped) == (False, "fisher_exact", ())
    assert result.p_value == pytest.approx(fisher_exact([[9, 1], [1, 11]]).pvalue)
    assert "UNPAIRED" in str(result)
    assert "A is better" in str(result)


def repeats(*texts):
    return {"lift": " ".join(texts)}


@pytest.mark.parametrize("first_seed", [0, 100], ids=["paired", "unpaired"])
def test_one_lucky_exploration_does_not_make_an_agent_better(make, first_seed):
    good, bad = "1" * 20, "0" * 20
    result = api.compare(
        make("a", repeats(good, bad, bad)), make("b", repeats(good, bad, good), first_seed=first_seed)
    )
    assert (result.unit, result.test, result.paired) == ("exploration", "permutation", not first_seed)
    assert (result.difference, result.p_value) == (pytest.approx(1 / 3), 1)
    assert result.ci95 == pytest.approx(stats.unpaired_difference((1, 3), (2, 3)))
    assert "No difference is shown at the 5% level, for new explorations" in str(result)


def test_explorations_that_agree_show_as_much_as_their_scenes_do(make):
    a = make("a", repeats(*["1100000000"] * 4))
    one_scene = api.compare(a, make("b", repeats(*["1110000000"] * 4)))
    assert (one_scene.only_b, one_scene.p_value) == (1, 1)
    assert one_scene.ci95[0] < 0
    assert "B succeeded more often: lift, seeds 2" in str(one_scene)
    # Two of the 70 ways to deal eight explorations to two runs are this uneven.
    assert api.compare(a, make("c", repeats(*["1" * 10] * 4))).p_value == pytest.approx(2 / 70, abs=0.005)


def test_repeats_against_one_policy_all_count_and_each_scene_counts_once(make):
    result = api.compare(make("a", repeats("0000")), make("b", repeats("0000", "1110", "1110")))
    assert (result.unit, result.episodes_a, result.episodes_b, result.unpaired_b) == ("scene", 4, 12, ())
    assert (result.difference, result.p_value) == pytest.approx((0.5, stats.mcnemar(0, 3)), abs=0.01)


def test_cases_of_one_group_are_one_draw(explored, tmp_path):
    def compare(name, a, b):
        return api.compare(
            *(invented_suite(explored, tmp_path / f"{name}{n}", each) for n, each in enumerate([a, b]))
        )

    grouped = compare("grouped", "0000 0000 0000 1111", "1111 1111 1111 1111")
    assert (grouped.unit, grouped.only_b, grouped.p_value) == ("group", 12, pytest.approx(0.25, abs=0.01))
    assert grouped.ci95 == pytest.approx(stats.paired_difference(0, 3, 4))
    alone = compare("alone", "0 " * 12 + "1 " * 4, "1 " * 16)
    assert (alone.unit, alone.test, alone.p_value) == ("case", "mcnemar_exact", stats.mcnemar(0, 12))


def test_a_suite_s_edited_total_is_refused(explored, tmp_path):
    run = invented_suite(explored, tmp_path / "run", "10 11")
    edit_json(run / "run.json", lambda record: record["report"].update(mean_score=1.0))
    with pytest.raises(Refused, match=r"gives mean_score as 1\.0"):
        api.compare(run, run)


@pytest.mark.parametrize(
    "change",
    [
        {"benchmark": "other"},
        {"clock": "realtime"},
        {"timeout_s": 1.0},
        {"horizons": {"lift": 7}},
        {"options": {"friction": 2}},
        {"departures": ["9 debug trials"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_different_protocols_are_refused(make, change):
    a, b = make("a", {"lift": "10"}), make("b", {"lift": "11"})
    edit_json(b / "run.json", lambda record: record["protocol"].update(change))
    with pytest.raises(Refused, match=f"different protocols:\n  {next(iter(change))}"):
        api.compare(a, b)


def test_runs_with_no_task_in_common_are_refused(make):
    with pytest.raises(Refused, match="no scored task in common"):
        api.compare(make("a", {"lift": "10"}), make("b", {"stack": "11"}))


@pytest.mark.slow
def test_a_run_and_its_replay_do_not_differ(explored, tmp_path):
    record_of(api.replay, explored, tmp_path / "replay", seeds=range(2, 6), workers=1)
    replayed = api.load_run(tmp_path / "replay")
    result = json.loads(invoke("compare", explored, replayed.path, "--json").stdout)
    assert (result["difference"], result["p_value"], result["flipped"]) == (0, 1, [])
    assert result["unpaired_a"] == ["near, seeds 0-1,6-7"]
    assert api.verify(replayed, workers=1).verdict == "identical"
    edit_json(replayed.path / "run.json", lambda record: record["agent"].update(scripted=False))
    assert "agent.scripted as False, and its policies as True" in api.verify(replayed).first_difference
