"""The apartment's scripted drivers and baselines, and the CPU cost of its world.

Run from the repository's root: python -m tests.benchmarks.apartment [PLANS]
"""

import sys

import mujoco
import numpy as np

from dimos_runtime.robots.navigation.apartment import BLUEPRINT
from dimos_scorers.worlds.apartment import Apartment
from tests.benchmarks.tabletop import cpu_ms
from tests.support.apartment import bounce, episodes, explorer_grade, idle, published
from tests.support.local_app import run_local


def main(plans):
    seeds = range(2000, 2000 + plans)
    print(f"MuJoCo {mujoco.__version__}; {plans} plans from seed {seeds[0]}")
    for policy in (published, bounce, idle):
        success, share, ticks = episodes(policy, seeds)
        figures = (
            f"successes {success.sum():.0f}  rooms visited {share.mean():.2f}  most ticks {ticks.max():.0f}"
        )
        print(f"{policy.__name__:<10} {figures}", flush=True)
    # The last policy stood still.
    counts = np.rint(1 / share)
    best = max(((counts == guess) + share).mean() / 2 for guess in set(counts))
    print(f"standing still with the best fixed guess: mean grade {best:.3f}")
    grades = {seed: explorer_grade(seed) for seed in seeds}
    short = [seed for seed, grade in grades.items() if grade < 1]
    print(f"explorer   mean grade {np.mean(list(grades.values())):.3f}  under 1 on {short}")
    world = Apartment("visit_rooms")
    actions = run_local(world, BLUEPRINT, published, 1002).actions
    reset = cpu_ms(world.reset, [1002] * 20)
    tick = cpu_ms(lambda action: (world.step(action), world.score(), world.sense()), actions)
    frame = cpu_ms(world.render, ["front"] * 10)
    print(f"CPU milliseconds with nine rooms: reset {reset:.1f}  tick {tick:.2f}  frame {frame:.0f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 70)
