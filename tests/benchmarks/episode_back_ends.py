"""The cost of an episode with our own blueprint, and with a real DimOS blueprint, on the cheapest world.

Usage: python tests/benchmarks/episode_back_ends.py [EPISODES]. It needs `dimos-policy setup dimos`.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from dimos_policy.episode.run import run_episode
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.stage import open_stage
from dimos_policy.evaluations.policies.benchmark import make_task
from dimos_policy.evaluations.target import resolve
from dimos_policy.jobs.template_cache import warm
from dimos_policy.store.artifact import load_artifact
from tests.support.command import GOOD_POLICY, REACH, freeze
from tests.support.real_dimos import benchmark

CALLS = 40


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def measure(target, artifact, episodes, folder):
    """Medians, in milliseconds of wall time."""
    task = make_task(resolve(target).subject, "near", {}, None)
    figures = {"warming, once a worker": seconds(lambda: warm(task.blueprint_recipe()).description)}

    def episode(seed):
        assert run_episode(artifact, task, seed, Sandbox(), 60).value.success

    episode(0)
    figures["episode"] = statistics.median(
        seconds(lambda seed=seed: episode(seed)) for seed in range(episodes)
    )
    with open_stage(task, 0, Path(tempfile.mkdtemp(dir=folder)) / "memory.db") as stage:
        app = stage.connect()
        calls = {"skill call": lambda: app.skills.approach(0), "tick": lambda: app.Robot.step([0, 0])}
        for name, call in calls.items():
            figures[name] = statistics.median(seconds(call) for _ in range(CALLS))
    return {name: 1000 * value for name, value in figures.items()}


def main(episodes):
    with tempfile.TemporaryDirectory() as folder:
        artifact = load_artifact(freeze(Path(folder), GOOD_POLICY))
        ours, theirs = (measure(target, artifact, episodes, folder) for target in (REACH, benchmark()))
    print(f"{'ms':24}{'our own':>10}{'DimOS':>10}{'ratio':>8}")
    for name in ours:
        print(f"{name:24}{ours[name]:10.2f}{theirs[name]:10.2f}{theirs[name] / ours[name]:8.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
