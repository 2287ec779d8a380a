"""The published tabletop policies, and the baselines that a sound task must defeat."""

import functools
import runpy
from pathlib import Path

import numpy as np

from dimos_runtime.robots.tabletop import BLUEPRINT
from dimos_scorers.worlds.tabletop import Tabletop
from tests.support.local_app import run_local

TASKS = ("lift", "place", "stack", "drawer", "pick_named")
ARTIFACTS = Path(__file__).parents[2] / "artifacts" / "tabletop"


@functools.cache
def published(task):
    return runpy.run_path(str(ARTIFACTS / task / "policy.py"))["policy"]


def idle(app):
    while True:
        app.Robot.step(np.zeros(7))


def random_actions(rng):
    def policy(app):
        while True:
            app.Robot.step(rng.uniform(-1, 1, 7))

    return policy


def flinging(rng):
    """Blind, full-speed swipes along the table, each ending in a snap of the fingers and a toss."""

    def policy(app):
        while True:
            goal = rng.uniform([0.3, -0.3, 0.02], [0.65, 0.3, 0.02])
            for _ in range(14):
                app.Robot.step([*(goal - app.Robot.sense()["eef_position"]) * 40, 0, 0, 0, -1])
            for action in [[0, 0, 0, 0, 0, 0, 1]] * 3 + [[0, 0, 1, 0, 0, 0, 1]] * 6:
                app.Robot.step(action)

    return policy


def groping(rng):
    """Blind grasps at random spots, until the fingers close on something. That is lifted and held."""

    def policy(app):
        while True:
            x, y = rng.uniform([0.33, -0.24], [0.62, 0.24])
            app.skills.move_to_pose([x, y, 0.02], tolerance=0.01)
            if app.skills.close_gripper().opening > 0.01:
                app.skills.move_linear([0, 0, 0.14], speed=0.5, tolerance=0.01)
                app.skills.wait(0.5)
            app.skills.open_gripper()

    return policy


def replaying(actions):
    def policy(app):
        for action in actions:
            app.Robot.step(action)

    return policy


def successes(task, name, seeds):
    """How many of the seeds a baseline, or "published", solves. "replay" repeats the first seed's actions."""
    world, rng = Tabletop(task), np.random.default_rng(0)
    if name == "replay":
        first, *seeds = seeds
        source = run_local(world, BLUEPRINT, published(task), first)
        assert source.success, "A replay baseline means something only if its source succeeded."
        policy = replaying(source.actions)
    elif name == "published":
        policy = published(task)
    else:
        policy = {"idle": idle, "random": random_actions(rng), "fling": flinging(rng), "grope": groping(rng)}[
            name
        ]
    return sum(run_local(world, BLUEPRINT, policy, seed).success for seed in seeds)
