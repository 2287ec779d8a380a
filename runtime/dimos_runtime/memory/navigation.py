"""Navigation messages, with DimOS's attribute names."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.memory.geometry import ORIGIN, STILL, Pose, PoseStamped, Quaternion, Twist, Vector3

_NO_COVARIANCE = (0.0,) * 36


@dataclass(frozen=True)
class PoseWithCovariance(Pose):
    """A `pose` with its 6x6 `covariance`, row-major."""

    covariance: tuple[float, ...] = _NO_COVARIANCE

    @property
    def pose(self) -> Pose:
        return Pose(self.position, self.orientation)


@dataclass(frozen=True)
class TwistWithCovariance(Twist):
    """A `twist` with its 6x6 `covariance`, row-major."""

    covariance: tuple[float, ...] = _NO_COVARIANCE

    @property
    def twist(self) -> Twist:
        return Twist(self.linear, self.angular)


@dataclass(frozen=True, init=False)
class Odometry(Pose):
    """The `pose` is in `frame_id`, and the `twist` in `child_frame_id`. `to_pose_stamped` drops the twist.

    `linear_velocity` (`vx`, `vy`, `vz`) and `angular_velocity` (`wx`, `wy`, `wz`) are the twist's parts.
    """

    position: Vector3 = field(default=ORIGIN.position, init=False)
    orientation: Quaternion = field(default=ORIGIN.orientation, init=False)
    pose: PoseWithCovariance = PoseWithCovariance()
    twist: TwistWithCovariance = TwistWithCovariance()
    ts: float = 0.0
    frame_id: str = ""
    child_frame_id: str = ""

    def __init__(
        self,
        pose: Pose = ORIGIN,
        twist: Twist = STILL,
        ts: float = 0.0,
        frame_id: str = "",
        child_frame_id: str = "",
    ) -> None:
        if not isinstance(pose, PoseWithCovariance):
            pose = PoseWithCovariance(pose.position, pose.orientation)
        if not isinstance(twist, TwistWithCovariance):
            twist = TwistWithCovariance(twist.linear, twist.angular)
        vars(self).update(position=pose.position, orientation=pose.orientation, pose=pose, twist=twist)
        vars(self).update(ts=ts, frame_id=frame_id, child_frame_id=child_frame_id)

    @property
    def linear_velocity(self) -> Vector3:
        return self.twist.linear

    @property
    def angular_velocity(self) -> Vector3:
        return self.twist.angular

    @property
    def vx(self) -> float:
        return self.twist.linear.x

    @property
    def vy(self) -> float:
        return self.twist.linear.y

    @property
    def vz(self) -> float:
        return self.twist.linear.z

    @property
    def wx(self) -> float:
        return self.twist.angular.x

    @property
    def wy(self) -> float:
        return self.twist.angular.y

    @property
    def wz(self) -> float:
        return self.twist.angular.z

    def to_pose_stamped(self) -> PoseStamped:
        return PoseStamped(self.position, self.orientation, self.ts, self.frame_id)


@dataclass(frozen=True)
class Path:
    """A route, as its `poses` in order."""

    poses: tuple[PoseStamped, ...] = ()
    ts: float = 0.0
    frame_id: str = "world"


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """A map of the floor, of `height` by `width` cells."""

    grid: NDArray[np.int8]
    """Indexed `[y, x]`. -1 is unknown, 0 free and 100 occupied."""
    resolution: float = 0.05
    """Metres a cell. It is stored as float32."""
    origin: Pose = ORIGIN
    """Of the corner of cell `[0, 0]`, in `frame_id`."""
    frame_id: str = "world"
    ts: float = 0.0

    @property
    def height(self) -> int:
        return int(self.grid.shape[0])

    @property
    def width(self) -> int:
        return int(self.grid.shape[1])
