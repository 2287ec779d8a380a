"""Seeded floor plans: rectangular rooms grown on an uneven grid, joined by doorways, and furnished."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ROOM_COUNTS = range(3, 10)

Boxes = NDArray[np.float64]
"""Nx4: least x and y, then greatest x and y, in metres."""
_Cell = tuple[int, int]
_Edge = tuple[_Cell, _Cell]

_GRID = 5
_CELL_METRES = (2.9, 3.9)
_DOOR_METRES = (0.9, 1.1)
_FURNITURE_METRES = (0.4, 0.8)
_HALF_WALL = 0.05
_DOOR_TO_CORNER = 0.4
_DOOR_TO_FURNITURE = 0.8
_START_TO_WALL = 1.1
_LONG_ROOM_CHANCE, _EXTRA_DOOR_CHANCE, _FURNITURE_CHANCE = 0.3, 0.25, 0.4


@dataclass(frozen=True, eq=False)
class Plan:
    """The origin is where the robot starts, so its odometry says nothing of where the apartment ends."""

    rooms: Boxes
    """Between the faces of their walls."""
    doors: Boxes
    walls: Boxes
    furniture: Boxes
    start_yaw: float


def draw_plan(seed: int) -> Plan:
    rng = np.random.default_rng([0, seed])
    lines = np.cumsum(rng.uniform(*_CELL_METRES, size=(2, _GRID + 1)), axis=1)
    owners, door_edges = _grow(_room_count(seed), rng)
    rooms = np.array([_room(lines, owners, room) for room in range(len(door_edges) + 1)])
    walls, doors = _build(lines, owners, door_edges, rng)
    furniture = _furnish(rooms, doors, rng)
    home = rooms[rng.integers(len(rooms))]
    start = np.tile(rng.uniform(home[:2] + _START_TO_WALL, home[2:] - _START_TO_WALL), 2)
    return Plan(
        rooms - start, doors - start, walls - start, furniture - start, rng.uniform(-math.pi, math.pi)
    )


def _room_count(seed: int) -> int:
    """Each block of seven seeds has every count once, so that no guess is lucky on a short list of seeds."""
    block, place = divmod(seed, len(ROOM_COUNTS))
    return int(np.random.default_rng([1, block]).permutation(ROOM_COUNTS)[place])


def _grow(count: int, rng: np.random.Generator) -> tuple[dict[_Cell, int], list[_Edge]]:
    """The room that owns each cell, and the edge by which each later room opens off an earlier one."""
    owners: dict[_Cell, int] = {}
    doors: list[_Edge] = []

    def vacant(cell: _Cell) -> list[_Cell]:
        return [each for each in _beside(cell) if each not in owners and 0 <= min(each) <= max(each) < _GRID]

    cell = (_GRID // 2, _GRID // 2)
    for room in range(count):
        if room:
            ways = [(old, new) for old in owners for new in vacant(old)]
            old, cell = ways[rng.integers(len(ways))]
            doors.append((min(old, cell), max(old, cell)))
        owners[cell] = room
        if (others := vacant(cell)) and rng.random() < _LONG_ROOM_CHANCE:
            owners[others[rng.integers(len(others))]] = room
    return owners, doors


def _beside(cell: _Cell) -> list[_Cell]:
    i, j = cell
    return [(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]


def _room(lines: NDArray[np.float64], owners: dict[_Cell, int], room: int) -> NDArray[np.float64]:
    cells = np.array([cell for cell, owner in owners.items() if owner == room])
    low, high = lines[[0, 1], cells.min(axis=0)], lines[[0, 1], cells.max(axis=0) + 1]
    return np.concatenate([low + _HALF_WALL, high - _HALF_WALL])


def _build(
    lines: NDArray[np.float64], owners: dict[_Cell, int], door_edges: list[_Edge], rng: np.random.Generator
) -> tuple[Boxes, Boxes]:
    """Walls and doorways. Some doorways close a loop, so counting them does not count the rooms."""
    walls, doors = [], []
    joined = [{owners[one], owners[other]} for one, other in door_edges]
    edges = sorted({(min(cell, other), max(cell, other)) for cell in owners for other in _beside(cell)})
    for one, other in edges:
        if owners.get(one) == owners.get(other):
            continue
        across = int(one[0] == other[0])
        line = lines[across, other[across]]
        begin, end = lines[1 - across, one[1 - across] :][:2]
        has_door = (one, other) in door_edges
        if one in owners and other in owners and (pair := {owners[one], owners[other]}) not in joined:
            joined.append(pair)
            has_door = rng.random() < _EXTRA_DOOR_CHANCE
        cuts = [begin - _HALF_WALL, end + _HALF_WALL]
        if has_door:
            width = rng.uniform(*_DOOR_METRES)
            jamb = rng.uniform(begin + _DOOR_TO_CORNER, end - _DOOR_TO_CORNER - width)
            cuts[1:1] = [jamb, jamb + width]
        near, far = line - _HALF_WALL, line + _HALF_WALL
        pieces = [[a, near, b, far] if across else [near, a, far, b] for a, b in itertools.pairwise(cuts)]
        walls += pieces[::2]
        doors += pieces[1::2]
    return np.array(walls), np.array(doors)


def _furnish(rooms: Boxes, doors: Boxes, rng: np.random.Generator) -> Boxes:
    """Only corners are furnished, and none near a doorway, so every room can be reached."""
    pieces = []
    for room, far in itertools.product(rooms, itertools.product((False, True), repeat=2)):
        size = rng.uniform(*_FURNITURE_METRES, size=2)
        low = np.where(far, room[2:] - size, room[:2])
        gaps = np.maximum(doors[:, :2] - (low + size), low - doors[:, 2:]).max(axis=1)
        if rng.random() < _FURNITURE_CHANCE and gaps.min() > _DOOR_TO_FURNITURE:
            pieces.append([*low, *(low + size)])
    return np.reshape(pieces, (-1, 4))
