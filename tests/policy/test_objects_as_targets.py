"""The Python API takes objects where the command line takes names."""

import dataclasses

import pytest

import dimos_policy as dp
from dimos_policy.agents.script import Script
from dimos_policy.builtin.tabletop import BENCHMARK as TABLETOP
from dimos_scorers import exact
from tests.support.command import GOOD_POLICY, PLUGINS

pytestmark = pytest.mark.slow

QUICKLY = {"workers": 1, "quiet": True}


class Four(dp.Agent):
    name = "four"

    def run(self, prompt, tools, limits):
        return dp.AgentResult([dp.Step(message="4")], "4", dp.Usage(), "answer")


@pytest.fixture
def script(tmp_path):
    (tmp_path / "cells.py").write_text(f"{GOOD_POLICY}submit_policy(policy)")
    return Script(cells=tmp_path / "cells.py")


@pytest.fixture
def reach(monkeypatch):
    monkeypatch.syspath_prepend(PLUGINS)
    from reach_benchmark import BENCHMARK

    return BENCHMARK


def test_an_imported_benchmark_is_recorded_by_a_name_that_finds_it_again(tmp_path, script, reach):
    run = dp.evaluate(reach, tmp_path / "run", tasks="near", seeds=0, agent=script, **QUICKLY)
    assert run.record.specification["evaluation"]["name"].endswith("reach_benchmark.py:BENCHMARK")
    assert (run.score.successes, dp.verify(run, **QUICKLY).verdict) == (1, "identical")


def test_an_installed_benchmark_is_recorded_by_its_own_name(tmp_path, script):
    plan = dp.plan(TABLETOP, tmp_path / "run", tasks="lift", seeds=0, agent=script, **QUICKLY)
    assert (plan["evaluation"]["name"], plan["heldout_episodes"]) == ("tabletop", 1)
    assert not (tmp_path / "run").exists()


def test_a_benchmark_with_no_name_is_given_again_to_what_follows(tmp_path, reach):
    mine = dataclasses.replace(
        reach, world=f"{PLUGINS}/reach_world.py:{reach.world.partition(':')[2]}", heldout_seeds="0-1"
    )
    (tmp_path / "policy.py").write_text(f"from dimos_runtime import Dimos\n{GOOD_POLICY}")
    frozen = dp.freeze_file(tmp_path / "policy.py", tmp_path / "frozen", benchmark=mine, task="near")
    with pytest.raises(dp.Refused, match=r"(?s)reach \(an object\).*Name it with --benchmark"):
        dp.replay(frozen, tmp_path / "run", **QUICKLY)
    run = dp.replay(frozen, tmp_path / "run", benchmark=mine, **QUICKLY)
    assert (run.score.successes, run.score.episodes) == (2, 2)
    assert dp.verify(run, benchmark=mine, **QUICKLY).verdict == "identical"


@pytest.mark.parametrize("agent", [Four, Four()], ids=["class", "instance"])
def test_a_list_of_cases_runs_on_an_agent_of_ones_own(tmp_path, agent):
    cases = [dp.EvalCase("a", "2 + 2?", grade=exact(4)), dp.EvalCase("b", "2 + 3?", grade=exact(5))]
    run = dp.evaluate(cases, tmp_path / "run", agent=agent, agent_settings={"max_turns": 1}, quiet=True)
    assert ([row.passed for row in run.cases], run.marks) == ([True, False], ["unconfined agent"])


def test_settings_for_an_agent_that_is_already_built_are_refused(tmp_path, script):
    with pytest.raises(dp.Refused, match="already built, so it cannot take cells"):
        dp.evaluate(TABLETOP, tmp_path / "run", agent=script, agent_settings={"cells": "other.py"})
