"""The apartment's suite, benchmark and example, through the command line. Every agent here is scripted."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

from dimos_policy.store.results import read_results
from dimos_runtime import open_memory
from dimos_runtime.memory.runtime_map import runtime_map
from dimos_scorers.graders.rooms import rooms_visited
from dimos_scorers.worlds.apartment.plan import draw_plan
from tests.support.apartment import AGENTS, ARTIFACT, gaps, obstacles
from tests.support.command import ONE_WORKER, ROOT, invoke, rows

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "room_count"
PLANS = pytest.mark.parametrize("plans", [2, pytest.param(10, marks=pytest.mark.release)])


def scores(agent, run, plans):
    flags = ("--agent", f"{AGENTS}:{agent}", "--limit", plans, *ONE_WORKER)
    invoke("eval", "run", "apartment-rooms", *flags, "--output", run)
    results = read_results(run)
    assert [row.status for row in results] == ["graded"] * plans
    return [row.score for row in results]


@PLANS
def test_a_scripted_explorer_scores_at_least_nine_tenths(tmp_path, plans):
    assert np.mean(scores("Explorer", tmp_path / "run", plans)) >= 0.9


@PLANS
def test_standing_still_scores_under_three_tenths_whatever_the_guess(tmp_path, plans):
    counts = np.array([len(draw_plan(seed).rooms) for seed in range(10)])
    expected = {guess: ((counts == guess) + 1 / counts) / 2 for guess in range(12)}
    assert scores("StandStill", tmp_path / "run", plans) == pytest.approx(expected[3][:plans])
    assert max(grades.mean() for grades in expected.values()) < 0.3


def test_the_world_passes_every_plugin_check():
    checks = json.loads(invoke("plugin", "check", "apartment", "--seeds", "0-6", "--json").stdout)["checks"]
    assert {each["status"] for each in checks} == {"passed"}


def test_the_published_policy_replays_to_success(tmp_path):
    invoke("replay", ARTIFACT, "--seeds", "0-1", *ONE_WORKER, "--output", tmp_path / "run")
    assert [(row["success"], row["reward"]) for row in rows(tmp_path / "run")] == [(True, 1)] * 2


def test_the_example_recording_shows_the_apartment_that_the_oracle_counts(tmp_path):
    record = [sys.executable, EXAMPLE / "record.py", tmp_path / "tour.db"]
    subprocess.run(record, check=True)
    plan = draw_plan(runpy.run_path(str(EXAMPLE / "record.py"))["SEED"])
    assert json.loads((EXAMPLE / "private" / "oracle.json").read_text())["expected_count"] == len(plan.rooms)
    with open_memory(tmp_path / "tour.db") as memory:
        assert sorted(memory.list_streams()) == ["lidar", "odom"]
        assert rooms_visited(plan.rooms, [(each.data.x, each.data.y) for each in memory.streams.odom]).all()
        cloud = runtime_map([memory.streams.lidar]).first().data.points()
    assert max(gaps(cloud[:, :2], wall[None]).min() for wall in plan.walls) < 0.04
    assert gaps(cloud[:, :2], obstacles(plan)).max() < 0.04
    again = subprocess.run(record, capture_output=True, text=True)
    assert (again.returncode, "exists already" in again.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["tour.db"]
