"""The grade of a tour of rooms: half for the count, and half for where the odometry says the robot went."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dimos_runtime.memory.reader import Memory
from dimos_scorers.graders.parsing import InvalidAnswer
from dimos_scorers.graders.scorers import Answered, exact

INSIDE_METRES = 0.5
"""How far past a room's walls the base's centre must be, so that a doorway counts for neither side."""


class Toured(Answered, Protocol):
    @property
    def memory(self) -> Memory | None: ...

    @property
    def facts(self) -> Mapping[str, Any]: ...


def rooms_visited(rooms: ArrayLike, positions: ArrayLike) -> NDArray[np.bool_]:
    """For each room, given as least x and y and greatest x and y, whether one of Nx2 positions is well inside."""
    bounds, points = np.asarray(rooms, dtype=np.float64), np.reshape(positions, (-1, 1, 2))
    inside = (points >= bounds[:, :2] + INSIDE_METRES) & (points <= bounds[:, 2:] - INSIDE_METRES)
    return np.asarray(inside.all(axis=2).any(axis=0))


def count_and_coverage(outcome: Toured) -> float:
    """A reply with no count in it loses that half alone: the driving was still done."""
    if outcome.memory is None or "rooms" not in outcome.facts:
        raise ValueError("count_and_coverage grades a Sim whose world's facts() give its 'rooms'.")
    rooms = outcome.facts["rooms"]
    track = [each.data["odometry"][:2] for each in outcome.memory.stream("readings")]
    try:
        counted = exact(len(rooms))(outcome)
    except InvalidAnswer:
        counted = 0.0
    return (counted + float(rooms_visited(rooms, track).mean())) / 2
