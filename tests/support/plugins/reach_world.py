"""A point that must touch a target: the cheapest world there is, with faults on request."""

import os
import time

import numpy as np

from dimos_scorers import Diverged, Frame, Score, World, WorldSpec

SCORER_SECRET = "the-scorer-s-own-words"


class Reach(World):
    """`fault` is "raise", "hang", "exit", "refuse", "diverge" or "nan", in the method `where`, on `fault_seed`.

    If `where` names several methods, as in "reset step", each fails on the seed after the one before.
    With `fuse`, the path of a file, the fault happens only while that file exists, and uses it up.
    """

    def __init__(self, task, fault=None, where="step", fault_seed=1, fuse=None, step_delay=0.0):
        self.spec = WorldSpec(
            instruction="Touch the target.",
            action_low=[-1, -1],
            action_high=[1, 1],
            control_hz=20,
            horizon=100,
            cameras=("top",),
            notes="Actions are x and y velocity.",
        )
        self.distance = {"near": 0.5, "far": 2.0}[task]
        self.fault, self.fuse, self.faulty = fault, fuse, dict(enumerate(where.split(), fault_seed))
        self.step_delay = step_delay

    def reset(self, seed):
        self.seed = seed
        self._trip("reset")
        angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
        self.target = self.distance * np.array([np.cos(angle), np.sin(angle)])
        self.position = np.zeros(2)

    def step(self, action):
        self._trip("step")
        if self.step_delay:
            time.sleep(self.step_delay)
        self.position = self.position + 0.1 * action

    def sense(self):
        return {"offset": self.target - self.position}

    def score(self):
        self._trip("score")
        distance = float(np.linalg.norm(self.target - self.position))
        return Score(success=distance < 0.05, reward=-distance)

    def state(self):
        return np.concatenate([self.position, self.target])

    def render(self, camera):
        self._trip("render")
        rgb = np.full((32, 32, 3), 230, np.uint8)
        for point, colour in ((self.target, (200, 0, 0)), (self.position, (0, 0, 200))):
            column, row = np.clip(np.round(point * [6, -6] + 16), 1, 30).astype(int)
            rgb[row - 1 : row + 2, column - 1 : column + 2] = colour
        pose = np.diag([1.0, -1.0, -1.0, 1.0])
        pose[2, 3] = 5.0
        return Frame(rgb, np.full((32, 32), 5.0), [[30, 0, 16], [0, 30, 16], [0, 0, 1]], pose)

    def _trip(self, where):
        if self.fault is None or where != self.faulty.get(self.seed):
            return
        if self.fuse is not None:
            try:
                os.remove(self.fuse)
            except FileNotFoundError:
                return
        if self.fault == "hang":
            time.sleep(3600)
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "nan":
            self.position = self.position * np.nan
            return
        raise {"diverge": Diverged, "refuse": ValueError}.get(self.fault, RuntimeError)(SCORER_SECRET)
