import json

import pytest
from scipy.stats import binomtest, fisher_exact

from dimos_policy import Refused, api
from tests.support.command import command
from tests.support.runs import edit_json, invented_run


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
    assert f"A: {a}  [scripted]" in str(result)


def test_runs_on_other_seeds_get_an_unpaired_test_that_says_so(make):
    result = api.compare(
        make("a", {"lift": "1" * 9 + "0"}), make("b", {"lift": "1" + "0" * 11}, first_seed=100)
    )
    assert (result.paired, result.test, result.flipped) == (False, "fisher_exact", ())
    assert result.p_value == pytest.approx(fisher_exact([[9, 1], [1, 11]]).pvalue)
    assert "UNPAIRED" in str(result)
    assert "A is better" in str(result)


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
    replayed = api.replay(explored, tmp_path / "replay", seeds=range(2, 6), workers=1, quiet=True)
    result = json.loads(command("compare", explored, replayed.path, "--json").stdout)
    assert (result["difference"], result["p_value"], result["flipped"]) == (0, 1, [])
    assert result["unpaired_a"] == ["near, seeds 0-1,6-7"]
    assert api.verify(replayed, workers=1).verdict == "identical"
