"""Success of the baselines on each tabletop task, and the CPU cost of the world.

Run from the repository's root: python -m tests.benchmarks.tabletop [EPISODES]
"""

import sys
import time

import mujoco

from dimos_runtime.robots.tabletop import BLUEPRINT
from dimos_scorers.worlds.tabletop import Tabletop
from tests.support.local_app import run_local
from tests.support.tabletop import TASKS, published, successes


def cpu_ms(call, arguments):
    start = time.process_time()
    for argument in arguments:
        call(argument)
    return (time.process_time() - start) * 1000 / len(arguments)


def main(episodes):
    print(f"MuJoCo {mujoco.__version__}; successes in {episodes} episodes; CPU milliseconds")
    for task in TASKS:
        counts = {
            name: successes(task, name, range(1000, 1000 + episodes + (name == "replay")))
            for name in ("idle", "random", "fling", "replay")
        }
        if task == "lift":
            counts["grope"] = successes(task, "grope", range(1000, 1000 + episodes))
        world = Tabletop(task)
        actions = run_local(world, BLUEPRINT, published(task), 1000).actions
        reset = cpu_ms(world.reset, [1000] * 20)
        frame = cpu_ms(world.render, ["front", "wrist"] * 5)
        tick = cpu_ms(world.step, actions)
        print(f"{task:<11}{counts}  reset {reset:.2f}  tick {tick:.2f}  frame {frame:.0f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
