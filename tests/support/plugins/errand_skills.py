"""A blueprint whose skills take and return dataclasses of its own, one named as a stock skill's is."""

import itertools
from dataclasses import dataclass, field

from dimos_runtime import Blueprint, Module, skill

_serials = itertools.count(1)


@dataclass(frozen=True)
class Grasp:
    force: float = 2.5


@dataclass
class Errand:
    ticks: int
    gain: float = 10.0
    tags: list[str] = field(default_factory=list)
    grasp: Grasp = field(default_factory=Grasp)
    serial: int = field(default_factory=lambda: next(_serials))


class Runner(Module):
    @skill
    def run(self, errand: Errand) -> Errand:
        """Head for the target, and give the errand back."""
        for _ in range(errand.ticks):
            self.robot.step(errand.gain * self.robot.sense()["offset"])
        return errand


BLUEPRINT = Blueprint(Runner())
