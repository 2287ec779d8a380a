"""Peak memory of a question about the last minute, on a recording and on one ten times as long.

    python tests/benchmarks/recording_memory.py [MINUTES]

The agent is scripted. The robot laps one room, so the map has the same size in both recordings.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from dimos_runtime.memory.messages import Image, PointCloud2, PoseStamped, Vector3
from dimos_runtime.memory.writer import MemoryWriter

SUITE = """
from dimos_policy import Dataset, EvalCase
SUITE = [EvalCase("last", "How many scans were taken in the last minute?", Dataset("tour.db"))]
"""
CELLS = """
# %%
import resource
lidar = memory.streams.lidar
scans = [len(each.data.points()) for each in lidar.after(lidar.last().ts - 59.9)]
assert len(scans) == 300
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
# %%
assert len(memory.streams.global_map.last().data) > 1000
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def record(path, minutes):
    """Poses at 50 Hz, scans of 2,000 points at 5 Hz, and small images at 1 Hz."""
    random = np.random.default_rng(0)
    with MemoryWriter(path) as writer:
        for tick in range(minutes * 3000):
            ts, pose = tick / 50, (np.cos(tick / 500), np.sin(tick / 500), 0)
            writer.append("odom", ts, PoseStamped(Vector3(*pose), ts=ts), pose=pose)
            if tick % 10 == 0:
                points = random.uniform([-3, -3, 0], [3, 3, 0.2], (2000, 3))
                writer.append("lidar", ts, PointCloud2(points), pose=pose)
            if tick % 50 == 0:
                writer.append("color_image", ts, Image(random.integers(0, 255, (64, 64, 3), np.uint8)))


def ask(folder):
    """In a process of its own. Prints peaks in KiB."""
    from dimos_policy import evaluate

    cells = {"cells": folder / "cells.py"}
    assert (
        evaluate(
            folder / "suite.py", folder / "out", agent="script", agent_settings=cells, quiet=True
        ).record.status
        == "completed"
    )
    steps = json.loads((folder / "out/cases/last/trajectory.json").read_text())["steps"]
    kernel = [int(step["observation"]["results"][0]["content"]) for step in steps if "observation" in step]
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, *kernel)


def measure(minutes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suite.py").write_text(SUITE)
        (folder / "cells.py").write_text(CELLS)
        # A child's peak starts from its parent's, so this process stays small.
        subprocess.run([sys.executable, __file__, "record", name, str(minutes)], check=True)
        peaks = subprocess.check_output([sys.executable, __file__, "ask", name]).split()
        return [(folder / "tour.db").stat().st_size / 2**20, *(int(peak) / 1024 for peak in peaks)]


def main(minutes=2):
    labels = (
        "The recording",
        "Host, which cuts and copies it",
        "REPL, after the last minute",
        "REPL, after the map",
    )
    print(f"| MiB | {minutes} minutes | {10 * minutes} minutes | Ratio |\n| --- | ---: | ---: | ---: |")
    for label, short, long in zip(labels, measure(minutes), measure(10 * minutes), strict=True):
        print(f"| {label} | {short:.0f} | {long:.0f} | {long / short:.2f} |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", name, minutes]:
            record(Path(name) / "tour.db", int(minutes))
        case ["ask", name]:
            ask(Path(name))
        case arguments:
            main(*map(int, arguments))
