"""Skills for a mobile base. They know only what its own lidar and odometry have told them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from dimos_runtime.blueprint.link import Readings
from dimos_runtime.blueprint.module import Module, skill
from dimos_runtime.robots.arguments import finite
from dimos_runtime.robots.navigation.base import BaseDescription
from dimos_runtime.robots.navigation.grid import RESOLUTION, Grid, as_text
from dimos_runtime.robots.navigation.routes import Frontier, Points, Routes
from dimos_runtime.wire.frame import Frame

_ARRIVED_METRES, _ARRIVED_RADIANS = 0.05, 0.03
_SCAN_EVERY_METRES = 0.3
_REPLAN_SECONDS = 2.0
_LOOK_AHEAD_POINTS = 3
# Speed asked for, per second, for each metre or radian that is left.
_GAIN = 4.0


@dataclass(frozen=True)
class BasePose:
    """Where the base is, in the world frame."""

    x: float
    """In metres, like `y`."""
    y: float
    yaw: float
    """In radians, anticlockwise from x, from -pi to pi."""


@dataclass(frozen=True)
class DriveResult:
    """Where a drive really ended."""

    reached: bool
    """True if it ended within 0.1 m of the goal. False if the map has no way there."""
    pose: BasePose
    distance_left: float
    """To the goal, in a straight line, in metres."""
    ticks: int
    """The control ticks that it used."""


@dataclass(frozen=True, eq=False)
class OccupancyMap:
    """What the lidar has seen. Cell `[row, col]` is centred on `origin + (col + 0.5, row + 0.5) * resolution`."""

    origin: NDArray[np.float64]
    """World x and y of the map's least corner, in metres. It moves as the map grows."""
    resolution: float
    """The side of a cell, in metres."""
    grid: NDArray[np.int8]
    """Indexed `[y, x]`: -1 is unknown, 0 free and 100 occupied."""


class Navigation(Module):
    """Maps with the lidar, and drives on that map. Positions are those of the base's centre, in the world.

    The map grows during `move_to` and at each skill call, and not while `Robot.step` drives.
    """

    def __init__(self, base: BaseDescription) -> None:
        self._base = base

    def start(self) -> None:
        self._hz = self.robot.spec().control_hz
        self._grid = Grid(self._base)
        self._track: list[Points] = []
        self._scan(self.robot.sense())

    @skill
    def get_pose(self) -> BasePose:
        """The base's position and heading. It costs no tick."""
        return BasePose(*self._scan(self.robot.sense()).tolist())

    @skill
    def move_to(self, x: float, y: float, yaw: float | None = None) -> DriveResult:
        """Drive to world `x`, `y` around obstacles, and then turn to `yaw` if it is given.

        It plans through mapped free space alone, about 0.3 m clear of obstacles, and plans again as it sees more.
        If the goal is just outside that space, it stops as near as it can. If it is over 1 m outside, the base
        does not set off: drive to a frontier first. Either way `reached` is False.
        """
        goal = np.array([finite("x", x), finite("y", y)])
        heading = None if yaw is None else math.remainder(finite("yaw", yaw), math.tau)
        began, stops = self.robot.tick(), [self.robot.sense()["odometry"][:2]]
        while math.dist(stops[-1], goal) > _ARRIVED_METRES:
            if (route := self._routes().towards(goal)) is None:
                break
            here = self._follow(route)
            # It has nowhere nearer to go, is stuck, or is going round in a circle.
            if any(math.dist(here, stop) < _ARRIVED_METRES for stop in stops):
                break
            stops.append(here)
        if heading is not None:
            self._turn(heading)
        if self.robot.tick() > began:
            self.robot.step(np.zeros(3))
        pose = self.get_pose()
        left = math.dist((pose.x, pose.y), goal)
        return DriveResult(left <= 2 * _ARRIVED_METRES, pose, left, self.robot.tick() - began)

    @skill
    def find_frontiers(self) -> list[Frontier]:
        """Where to drive to see more, nearest first. Empty once all that can be reached is mapped. It costs no tick.

        The lidar sees through doorways, so a room may be mapped whole before the base has been in it.
        """
        return self._routes().frontiers()

    @skill
    def get_map(self) -> OccupancyMap:
        """The occupancy grid, for code: it has thousands of cells. To read it, use `draw_map`. It costs no tick."""
        self._scan(self.robot.sense())
        cells, origin = self._grid.known()
        return OccupancyMap(origin, RESOLUTION, cells)

    @skill
    def draw_map(self) -> str:
        """The map as text, 0.2 m to a character, with x to the right and y up. It costs no tick.

        `#` is an obstacle, `.` free, `?` unseen, `o` the base's track and `@` the base. Each line starts with its
        y. In the top line, each `|` is followed by the x of its column.
        """
        self._scan(self.robot.sense())
        return as_text(*self._grid.known(), self._track)

    @skill
    def look(self) -> Frame:
        """The view from the base's camera. It costs no tick."""
        return self.camera.capture(self.robot.spec().cameras[0])

    def _scan(self, readings: Readings) -> NDArray[np.float64]:
        odometry = readings["odometry"]
        self._grid.add(odometry, readings["lidar"])
        self._track.append(odometry[:2])
        return odometry

    def _routes(self) -> Routes:
        position = self._scan(self.robot.sense())[:2]
        return Routes(*self._grid.known(), position, self._base.radius)

    def _follow(self, route: Points) -> Points:
        """Until the route ends, proves blocked or is due to be planned again. Returns where the base then is."""
        readings = self.robot.sense()
        for _ in range(round(_REPLAN_SECONDS * self._hz)):
            position, yaw = readings["odometry"][:2], readings["odometry"][2]
            if (left := math.dist(position, route[-1])) <= _ARRIVED_METRES:
                break
            nearest = int(np.hypot(*(route - position).T).argmin())
            if math.dist(position, self._track[-1]) >= _SCAN_EVERY_METRES:
                self._scan(readings)
                hits = position + self._base.lidar_hits(readings["lidar"], yaw)
                if (cdist(route[nearest:], hits) < self._base.radius + _ARRIVED_METRES).any():
                    break
            dx, dy = route[min(nearest + _LOOK_AHEAD_POINTS, len(route) - 1)] - position
            bearing = math.remainder(math.atan2(dy, dx) - yaw, math.tau)
            pace = min(1.0, _GAIN * left / self._base.speed)
            # The base can drive sideways. It turns so that its camera faces the way that it goes.
            turn = pace * _GAIN * bearing / self._base.turn_rate
            readings = self.robot.step([pace * math.cos(bearing), pace * math.sin(bearing), turn])
        return readings["odometry"][:2]

    def _turn(self, heading: float) -> None:
        readings = self.robot.sense()
        for _ in range(round(2 * math.tau / self._base.turn_rate * self._hz)):
            if abs(left := math.remainder(heading - readings["odometry"][2], math.tau)) <= _ARRIVED_RADIANS:
                break
            readings = self.robot.step([0.0, 0.0, _GAIN * left / self._base.turn_rate])
