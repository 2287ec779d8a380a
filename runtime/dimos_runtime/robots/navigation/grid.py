"""An occupancy grid that grows with what the lidar sees."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dimos_runtime.robots.navigation.base import BaseDescription

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
RESOLUTION = 0.1

_CELLS_PER_CHARACTER = 2
_CHARACTERS_PER_LABEL = 10


class Grid:
    """Nothing in the world moves but the base, so a cell that a beam has ended in stays occupied."""

    def __init__(self, base: BaseDescription) -> None:
        self._base = base
        self._cells = np.full((1, 1), UNKNOWN, dtype=np.int8)
        self._corner = np.zeros(2, dtype=np.int64)

    def add(self, odometry: NDArray[np.float64], ranges: NDArray[np.float64]) -> None:
        x, y, yaw = odometry
        reach = math.ceil(min(ranges.max(), self._base.lidar_range) / RESOLUTION) + 2
        low, size = _cell_of(odometry[:2]) - reach, 2 * reach + 1
        window = self._window(low, size)
        dx, dy = ((low[:, None] + np.arange(size) + 0.5) * RESOLUTION - [[x], [y]]).astype(np.float32)
        turns = (np.arctan2(dy[:, None], dx) - np.float32(yaw)) / math.tau
        beams = np.floor(turns * len(ranges)).astype(np.int64)
        # A cell lies between two beams, and is free only if both pass it. So there are no holes between them.
        clear = np.minimum(ranges, np.roll(ranges, -1)).take(beams, mode="wrap")
        window[(dx**2 + dy[:, None] ** 2 < clear**2) & (window == UNKNOWN)] = FREE
        columns, rows = (_cell_of(odometry[:2] + self._base.lidar_hits(ranges, yaw)) - low).T
        window[rows, columns] = OCCUPIED

    def known(self) -> tuple[NDArray[np.int8], NDArray[np.float64]]:
        """A copy of what has been seen, `[y, x]`, in a border of unknown, and the x and y of its least corner."""
        seen = self._cells != UNKNOWN
        rows, columns = np.flatnonzero(seen.any(axis=1)), np.flatnonzero(seen.any(axis=0))
        cells = self._cells[rows[0] - 1 : rows[-1] + 2, columns[0] - 1 : columns[-1] + 2]
        return cells.copy(), (self._corner + np.array([columns[0], rows[0]]) - 1) * RESOLUTION

    def _window(self, low: NDArray[np.int64], size: int) -> NDArray[np.int8]:
        before = np.maximum(self._corner - low, 0)
        after = np.maximum(low + size - self._corner - self._cells.shape[::-1], 0)
        if before.any() or after.any():
            widths = ((before[1], after[1]), (before[0], after[0]))
            self._cells = np.pad(self._cells, widths, constant_values=UNKNOWN)
            self._corner = self._corner - before
        column, row = low - self._corner
        return self._cells[row : row + size, column : column + size]


def as_text(cells: NDArray[np.int8], origin: NDArray[np.float64], track: ArrayLike) -> str:
    """With y up the page. The last point of `track` is where the base is."""
    block, side = _CELLS_PER_CHARACTER, _CELLS_PER_CHARACTER * RESOLUTION
    height, width = cells.shape
    padded = np.pad(cells, ((0, -height % block), (0, -width % block)), constant_values=UNKNOWN)
    blocks = padded.reshape(len(padded) // block, block, -1, block)
    # Only a block that is wholly free is drawn so, or a wall seen at a glancing angle would show holes.
    page = np.select(
        [(blocks == OCCUPIED).any(axis=(1, 3)), (blocks == FREE).all(axis=(1, 3))], ["#", "."], "?"
    )
    columns, rows = np.floor((np.asarray(track) - origin) / side).astype(np.int64).T
    page[rows, columns] = "o"
    page[rows[-1], columns[-1]] = "@"
    left, bottom = origin + side / 2
    marks = range(0, page.shape[1], _CHARACTERS_PER_LABEL)
    ruler = "".join(f"|{left + column * side:.1f}".ljust(_CHARACTERS_PER_LABEL) for column in marks)
    lines = [f"{bottom + row * side:5.1f} {''.join(line)}" for row, line in enumerate(page)]
    return "\n".join([f"  y\\x {ruler}".rstrip(), *reversed(lines)])


def _cell_of(points: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.asarray(np.floor(points / RESOLUTION), dtype=np.int64)
