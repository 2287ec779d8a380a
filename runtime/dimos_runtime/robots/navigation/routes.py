"""The best way from the base to every place on its map."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from dimos_runtime.robots.navigation.grid import FREE, OCCUPIED, RESOLUTION, UNKNOWN

Points = NDArray[np.float64]

# An obstacle may be anywhere in its cell.
_MARGIN_METRES = 0.08
# Nearer to an obstacle than this, a step costs more, which keeps a route to the middle of a doorway.
_COMFORT_METRES, _COST_PER_METRE_TOO_NEAR = 0.6, 8.0
_NEAR_GOAL_METRES = 1.0
_LEAST_FRONTIER_CELLS = 3
_MOVES = ((0, 1), (1, -1), (1, 0), (1, 1))


@dataclass(frozen=True)
class Frontier:
    """A stretch of the edge between free space that the base can reach and space that it has not seen."""

    x: float
    """With `y`, a point near its middle that `move_to` can plan to: world metres."""
    y: float
    length: float
    """Roughly how long the edge is, in metres."""
    distance: float
    """The length of the route to it, in metres."""


class Routes:
    """Routes keep to space seen to be free, and goals must be near it. Otherwise a far goal would do the exploring."""

    def __init__(self, cells: NDArray[np.int8], origin: Points, position: Points, radius: float) -> None:
        self._cells = cells
        clearance = np.full(cells.shape, math.inf)
        if (cells == OCCUPIED).any():
            clearance[:] = ndimage.distance_transform_edt(cells != OCCUPIED, sampling=RESOLUTION)
        passable = (cells == FREE) & (clearance >= radius + _MARGIN_METRES)
        # The base's own cell is always a node, so there is a route even if it leads nowhere.
        column, row = np.floor((position - origin) / RESOLUTION).astype(np.int64)
        around = np.s_[max(row - 2, 1) : row + 3, max(column - 2, 1) : column + 3]
        passable[around] |= (cells[around] == FREE) & (clearance[around] > clearance[row, column])
        passable[row, column] = True
        self._rows, self._columns = np.nonzero(passable)
        self._points = origin + (np.column_stack([self._columns, self._rows]) + 0.5) * RESOLUTION
        nodes = np.full(cells.shape, -1, dtype=np.int32)
        nodes[passable] = np.arange(len(self._points))
        tolls = 1 + _COST_PER_METRE_TOO_NEAR * np.maximum(_COMFORT_METRES - clearance[passable], 0)
        costs, self._previous = dijkstra(
            self._graph(nodes, tolls), directed=False, indices=nodes[row, column], return_predecessors=True
        )
        self._reachable = np.isfinite(costs)

    def towards(self, goal: Points) -> Points | None:
        """Nx2, from the base to the goal, or else to the nearest place to it. None if that is not near."""
        gaps = np.where(self._reachable, np.hypot(*(self._points - goal).T), math.inf)
        if gaps.min() > _NEAR_GOAL_METRES:
            return None
        route = self._route(int(gaps.argmin()))
        if np.abs(route[-1] - goal).max() <= RESOLUTION / 2 + 1e-9:
            route[-1] = goal
        return route

    def frontiers(self) -> list[Frontier]:
        on_edge = ndimage.binary_dilation(self._cells == UNKNOWN)[self._rows, self._columns]
        nodes = np.flatnonzero(self._reachable & on_edge)
        edge = np.zeros(self._cells.shape, dtype=np.bool_)
        edge[self._rows[nodes], self._columns[nodes]] = True
        labels = np.zeros(edge.shape, dtype=np.int32)
        ndimage.label(edge, np.ones((3, 3)), output=labels)
        stretches, found = labels[self._rows[nodes], self._columns[nodes]], []
        for stretch in np.unique(stretches):
            if len(members := nodes[stretches == stretch]) >= _LEAST_FRONTIER_CELLS:
                points = self._points[members]
                route = self._route(members[np.hypot(*(points - points.mean(axis=0)).T).argmin()])
                distance = np.hypot(*np.diff(route, axis=0).T).sum()
                figures = (*route[-1], len(members) * RESOLUTION, distance)
                found.append(Frontier(*(round(float(figure), 2) for figure in figures)))
        return sorted(found, key=lambda frontier: frontier.distance)

    def _graph(self, nodes: NDArray[np.int32], tolls: NDArray[np.float64]) -> "csr_matrix[np.float64]":
        # The map's border is unknown, so every node has all its neighbours on the map.
        ends = np.column_stack([nodes[self._rows + down, self._columns + right] for down, right in _MOVES])
        costs = np.hypot(*np.transpose(_MOVES)) * (tolls[:, None] + tolls[ends])
        joined = ends >= 0
        starts = np.concatenate([[0], np.cumsum(joined.sum(axis=1))])
        return csr_matrix((costs[joined], ends[joined], starts), shape=(len(tolls), len(tolls)))

    def _route(self, node: int) -> Points:
        nodes = [node]
        while (node := self._previous[node]) >= 0:
            nodes.append(node)
        return np.asarray(self._points[nodes[::-1]])
