"""What the sandbox, the three processes and the recording add to `tabletop`, against a bare loop.

python -m tests.benchmarks.episode_overhead
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from dimos_policy.episode.runner import Episode
from dimos_policy.evaluations.runner.services import open_services
from dimos_policy.evaluations.runner.settings import RunSettings
from dimos_policy.progress import Progress
from dimos_policy.store.entries import EPISODE
from dimos_policy.store.run_directory import RunDirectory
from dimos_scorers.worlds.tabletop import Tabletop
from tests.support.episodes import body, task_of, ungated

SHORT, LONG, EPISODES, ROUNDS = 1, 1001, 10, 7
POLICY = ungated(body("import numpy as np", "while True:\n    app.Robot.step(np.zeros(7))"))


def bare(world, ticks):
    began = time.perf_counter()
    for seed in range(EPISODES):
        world.reset(seed)
        for _ in range(ticks):
            world.step(np.zeros(7))
            world.score()
            world.sense()
    return (time.perf_counter() - began) / EPISODES * 1000


def ours(services, ticks):
    """As a run does it: through a worker, with each episode's files and row synced to disk."""
    task = task_of("tabletop", "lift", horizon=ticks)
    with tempfile.TemporaryDirectory() as folder:
        directory = RunDirectory(Path(folder) / "run")
        began = time.perf_counter()
        services.episodes(directory).run(
            [Episode(POLICY, task, 0, seed, "replay") for seed in range(EPISODES)], ""
        )
        elapsed = time.perf_counter() - began
        assert [row.steps for row in directory.journal.all(EPISODE).values()] == [ticks] * EPISODES
        directory.close()
    return elapsed / EPISODES * 1000


def main():
    world = Tabletop("lift")
    with open_services(RunSettings(workers=1), Progress()) as services:
        ours(services, SHORT)
        rounds = [
            (bare(world, SHORT), ours(services, SHORT), bare(world, LONG), ours(services, LONG))
            for _ in range(ROUNDS)
        ]
    bare_short, our_short, bare_long, our_long = map(statistics.median, zip(*rounds, strict=True))
    bare_step, our_step = (bare_long - bare_short) / (LONG - SHORT), (our_long - our_short) / (LONG - SHORT)
    print(f"Wall-clock medians of {ROUNDS} interleaved rounds of {EPISODES} episodes, one worker.")
    print(f"{'':<22}{'bare':>9}{'ours':>9}{'added':>9}{'ratio':>8}{'target':>9}")
    for name, theirs, mine, target in (
        ("fixed cost, ms", bare_short - bare_step, our_short - our_step, 50),
        ("Robot.step, ms", bare_step, our_step, 0.5),
    ):
        print(f"{name:<22}{theirs:>9.3f}{mine:>9.3f}{mine - theirs:>9.3f}{mine / theirs:>7.1f}x{target:>9}")


if __name__ == "__main__":
    main()
