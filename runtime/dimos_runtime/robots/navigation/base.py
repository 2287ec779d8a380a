"""How a world's readings and actions map onto the navigation skills."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class BaseDescription:
    """A round base, driven by forward, leftward and turning speeds in [-1, 1].

    Its world reads `odometry` (x, y, yaw) and `lidar`: ranges evenly round a turn, anticlockwise from ahead.
    """

    radius: float
    speed: float
    """In metres a second, at an action of 1."""
    turn_rate: float
    """In radians a second, at an action of 1."""
    lidar_range: float
    """What a beam reads when it meets nothing, in metres."""

    def lidar_hits(self, ranges: NDArray[np.float64], yaw: float = 0.0) -> NDArray[np.float64]:
        """Nx2: the points that a scan met, from the base's centre, in axes in which it faces `yaw`."""
        angles = yaw + np.linspace(0, 2 * np.pi, len(ranges), endpoint=False)
        points = ranges[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        return np.asarray(points[ranges < self.lidar_range])
