from dataclasses import dataclass

import numpy as np

from dimos_runtime import Blueprint, Module, skill


@dataclass(frozen=True)
class Approach:
    distance: float
    """Still to go, in metres."""
    ticks: int


class Pilot(Module):
    @skill
    def approach(self, ticks: int = 50) -> Approach:
        """Head for the target for this many ticks."""
        if ticks < 0:
            raise ValueError("ticks must not be negative")
        for _ in range(ticks):
            self.robot.step(10 * self.robot.sense()["offset"])
        return Approach(float(np.linalg.norm(self.robot.sense()["offset"])), ticks)

    @skill
    def think(self, rounds: int) -> int:
        """Compute for as long as asked."""
        total = 0
        for number in range(rounds):
            total ^= number
        return total

    @skill
    def add_up(self, rounds: int) -> int:
        """The same, without ever returning to the interpreter."""
        return sum(range(rounds))

    def unoffered(self):
        return "not for policies"


BLUEPRINT = Blueprint(Pilot())
