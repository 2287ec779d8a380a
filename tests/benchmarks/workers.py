"""Two local workers against one: the same replay, as a user would run it, timed on the wall.

    python -m tests.benchmarks.workers [--seeds 0-399] [--rounds 3]

It needs two idle cores. It exits 1 if the median ratio is under the target.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.command import ROOT, command, rows

TARGET = 1.8


def timed_replay(artifact, seeds, workers, output):
    began = time.monotonic()
    command("replay", artifact, "--seeds", seeds, "--workers", workers, "--quiet", "--output", output)
    seconds = time.monotonic() - began
    return seconds, [row | {"duration_seconds": None} for row in rows(output)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0-399")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as name:
        folder, policy = Path(name), ROOT / "artifacts/tabletop/stack/policy.py"
        command(
            "freeze", policy, "--benchmark", "tabletop", "--task", "stack", "--output", folder / "artifact"
        )
        for number in range(arguments.rounds):
            # The order alternates, so that neither always meets the warmer cache.
            results = {
                workers: timed_replay(
                    folder / "artifact", arguments.seeds, workers, folder / f"{number}-{workers}"
                )
                for workers in ((1, 2), (2, 1))[number % 2]
            }
            (one, rows_of_one), (two, rows_of_two) = results[1], results[2]
            assert rows_of_one == rows_of_two, "The number of workers changed a row."
            ratios.append(one / two)
            print(
                f"{len(rows_of_one)} episodes: one worker {one:.1f} s, two {two:.1f} s, ratio {one / two:.2f}"
            )
    print(f"Median ratio: {statistics.median(ratios):.2f} (target {TARGET})")
    return statistics.median(ratios) < TARGET


if __name__ == "__main__":
    sys.exit(main())
