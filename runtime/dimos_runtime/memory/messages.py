"""Every message type that a recording can hold without DimOS installed, with DimOS's attribute names.

Throughout, `ts` is a time in seconds, and `frame_id` names the frame of reference.
"""

from dataclasses import dataclass, is_dataclass

from dimos_runtime.memory.geometry import (
    PointStamped,
    Pose,
    PoseStamped,
    Quaternion,
    TFMessage,
    Transform,
    Twist,
    TwistStamped,
    Vector3,
)
from dimos_runtime.memory.navigation import (
    OccupancyGrid,
    Odometry,
    Path,
    PoseWithCovariance,
    TwistWithCovariance,
)
from dimos_runtime.memory.sensors import CameraInfo, Image, ImageFormat, Imu, JointState, PointCloud2

__all__ = [
    "Bool",
    "CameraInfo",
    "Float32",
    "Image",
    "ImageFormat",
    "Imu",
    "Int32",
    "JointState",
    "OccupancyGrid",
    "Odometry",
    "Path",
    "PointCloud2",
    "PointStamped",
    "Pose",
    "PoseStamped",
    "PoseWithCovariance",
    "Quaternion",
    "String",
    "TFMessage",
    "Transform",
    "Twist",
    "TwistStamped",
    "TwistWithCovariance",
    "Vector3",
]


@dataclass(frozen=True)
class String:
    """Text, in `data`."""

    data: str = ""


@dataclass(frozen=True)
class Bool:
    """True or False, in `data`."""

    data: bool = False


@dataclass(frozen=True)
class Int32:
    """A 32-bit integer, in `data`."""

    data: int = 0


@dataclass(frozen=True)
class Float32:
    """A number, in `data`, which is stored as float32."""

    data: float = 0.0


MESSAGE_TYPES: dict[str, type] = {name: globals()[name] for name in __all__ if is_dataclass(globals()[name])}
