"""A point that must pass a flag, on scenes that may prove nothing."""

import numpy as np

from dimos_scorers import Score, World, WorldSpec


class Ramp(World):
    """In `same`, seeds below 100 give one scene. In any task but that and `plain`, odd seeds start past the flag.

    `held` wants the goal kept for five ticks, and the score of `stepped` reads what only a step provides.
    """

    def __init__(self, task):
        self.task = task
        self.spec = WorldSpec("Pass the flag.", [-1], [1], control_hz=10, horizon=30)

    def reset(self, seed):
        self.flag = 1.1 + (0 if self.task == "same" and seed < 100 else seed) / 1e5
        self.x = 2.0 if self.task not in ("plain", "same") and seed % 2 else 0.0
        self.streak, self.info = 0, {}

    def step(self, action):
        self.x += (0.25 if self.task == "held" else 0.1) * action[0]
        self.streak = self.streak + 1 if self.x > self.flag else 0
        self.info = {"past": self.x > self.flag}

    def sense(self):
        return {"x": np.array([self.x])}

    def score(self):
        if self.task == "stepped":
            return Score(self.info["past"])
        return Score(self.streak >= 5 if self.task == "held" else self.x > self.flag)

    def state(self):
        return np.array([self.x, self.flag, self.streak])
