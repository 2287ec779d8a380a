"""The apartment's scripted drivers, in one process."""

import dataclasses
import functools
import math
import runpy

import numpy as np

from dimos_runtime.robots.navigation.apartment import BLUEPRINT
from dimos_scorers.worlds.apartment import Apartment
from tests.support.command import ROOT
from tests.support.local_app import local_app, run_local

ARTIFACT = ROOT / "artifacts" / "apartment" / "visit_rooms"
AGENTS = ROOT / "examples" / "apartment" / "explorer.py"


def published(app):
    _policy()(app)


def idle(app):
    pass


def bounce(app):
    """Blind to the map: full speed in a straight line, and a random new one at each obstacle."""
    rng, position, bearing = np.random.default_rng(0), np.zeros(2), 0.0
    while True:
        now = app.Robot.step([math.cos(bearing), math.sin(bearing), 0])["odometry"][:2]
        if math.dist(now, position) < 0.05:
            bearing = rng.uniform(-math.pi, math.pi)
        position = now


def episodes(policy, seeds):
    """Of `visit_rooms`: each seed's success, share of the rooms and ticks."""
    world, rows = Apartment("visit_rooms"), []
    for seed in seeds:
        link = run_local(world, BLUEPRINT, policy, seed)
        rows.append((link.success, world.score().reward, link.tick))
    return np.array(rows, dtype=np.float64).T


def explorer_grade(seed):
    """The suite's grade of the example explorer, by the world's own coverage."""
    world = Apartment("count_rooms")
    app, _ = local_app(world, BLUEPRINT, seed)

    def call(skill, **arguments):
        result = getattr(app.skills, skill)(**arguments)
        if isinstance(result, list):
            return [dataclasses.asdict(each) for each in result]
        return result if isinstance(result, str) else dataclasses.asdict(result)

    count = runpy.run_path(str(AGENTS))["explore"](call)
    return ((count == len(world.facts()["rooms"])) + world.score().reward) / 2


def gaps(points, boxes):
    """From each of Nx2 points to the nearest of the boxes; 0 inside one."""
    points = np.reshape(points, (-1, 1, 2))
    outside = np.maximum(np.maximum(boxes[:, :2] - points, points - boxes[:, 2:]), 0)
    return np.linalg.norm(outside, axis=2).min(axis=1)


def obstacles(plan):
    return np.concatenate([plan.walls, plan.furniture])


@functools.cache
def _policy():
    return runpy.run_path(str(ARTIFACT / "policy.py"))["policy"]
