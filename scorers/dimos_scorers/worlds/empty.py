"""The world of an evaluation that brings none: nothing to sense, nothing to move and no way to succeed."""

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.wire.spec import WorldSpec
from dimos_scorers.world import Score, World


class Empty(World):
    def __init__(self, task: str) -> None:
        self.spec = WorldSpec(instruction="", action_low=[], action_high=[], control_hz=1, horizon=10_000)

    def reset(self, seed: int) -> None:
        pass

    def step(self, action: NDArray[np.float64]) -> None:
        pass

    def sense(self) -> dict[str, NDArray[np.float64]]:
        return {}

    def score(self) -> Score:
        return Score(success=False)

    def state(self) -> NDArray[np.float64]:
        return np.zeros(0)
