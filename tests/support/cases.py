"""A small synthetic recording, suites over it, and scripted agents that run in the test's own process."""

import json
import shutil

import numpy as np

import dimos_policy as dp
from dimos_policy.store.results import read_results
from dimos_runtime.memory.messages import Image, OccupancyGrid, PointCloud2, PoseStamped, Vector3
from dimos_runtime.memory.writer import MemoryWriter
from tests.support.command import PLUGINS, ROOT, record_of

EXAMPLE = ROOT / "examples" / "room_count"
KEY = "sk-scripted-0123456789abcdef"
START = 1000.0
LATE_SECRET = "only-said-after-the-cutoff"

_PREAMBLE = f"""
import sys, time
sys.path.append({str(PLUGINS)!r})
from reach_benchmark import BENCHMARK as REACH
from dimos_policy import *
from dimos_scorers import choice, exact, numeric
"""


def record_tour(path, seconds=10):
    """A robot that is at x = t metres, t seconds after START, and sees one point 1 m to its left."""
    with MemoryWriter(path) as writer:
        # As if it had been made afterwards, from the whole tour.
        writer.append("global_map", START, PointCloud2(np.array([[99.0, 0, 0]]), "world"), pose=(0, 0, 0))
        writer.append("costmap", START, OccupancyGrid(np.array([[0, 100], [-1, 0]], np.int8)))
        for t in range(seconds + 1):
            ts, pose = START + t, (t, 0, 0)
            writer.append("odom", ts, PoseStamped(Vector3(*pose), ts=ts), pose=pose)
            writer.append("lidar", ts, PointCloud2(np.array([[0.01, 1.01, 0.01]]), "lidar", ts), pose=pose)
            writer.append("color_image", ts, Image(np.full((8, 8, 3), t, np.uint8), ts=ts), pose=pose)
        writer.append("late_notes", START + seconds, LATE_SECRET)
    return path


def example_case(folder, **changes):
    """A copy of the example, over the synthetic tour. `source__progress=0.5` changes a field."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db"))
    case = json.loads((folder / "case.json").read_text())
    record_tour(folder / case["source"]["recording"])
    for name, value in changes.items():
        part, _, field = name.partition("__")
        (case[part] if field else case)[field or part] = value
    (folder / "case.json").write_text(json.dumps(case))
    return folder / "case.json"


def write_suite(folder, source):
    """`source` may use the public names, and REACH. `tour.db` is beside it."""
    if not (folder / "tour.db").exists():
        record_tour(folder / "tour.db")
    (folder / "suite.py").write_text(_PREAMBLE + source)
    return folder / "suite.py"


def evaluate(target, output, agent, config=None, workers=2, resume=False, **settings):
    """The run's record, and for a suite its rows by case."""
    how = {"agent": agent, "agent_settings": settings, "config": config, "workers": workers, "resume": resume}
    record = record_of(dp.evaluate, target, output, **how)
    return record, {row.case_id: row for row in read_results(output)} if record.kind == "suite" else {}


def trajectory(run, case):
    return json.loads((run / "cases" / case / "trajectory.json").read_text())


def tool_outputs(run, case):
    results = [
        r for step in trajectory(run, case)["steps"] for r in step.get("observation", {}).get("results", ())
    ]
    contents = [result["content"] for result in results]
    return [each if isinstance(each, str) else each[0]["text"] for each in contents]
