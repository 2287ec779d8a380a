"""Geometry messages, with DimOS's attribute names. Metres, radians, and quaternions in xyzw order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

PoseTuple = tuple[float, float, float, float, float, float, float]
"""x, y, z, qx, qy, qz, qw."""


@dataclass(frozen=True)
class Vector3:
    """`x`, `y` and `z`, which `to_tuple`, `to_list` and `to_numpy` give in that order. `length` is its norm."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0

    def __iter__(self) -> Iterator[float]:
        return iter((self.x, self.y, self.z))

    def to_tuple(self) -> tuple[float, float, float]:
        return self.x, self.y, self.z

    def to_list(self) -> list[float]:
        return list(self)

    def to_numpy(self) -> NDArray[np.float64]:
        return np.array(self.to_tuple(), dtype=np.float64)

    def length(self) -> float:
        return math.hypot(*self)

    def distance(self, other: "Vector3") -> float:
        """The straight-line distance to `other`."""
        return math.dist(self, other)


@dataclass(frozen=True)
class Quaternion:
    """A rotation, `x`, `y`, `z`, `w`, as `to_tuple`, `to_list` and `to_numpy` give it. `to_rotation_matrix` is 3x3."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    w: float = 1.0

    def __iter__(self) -> Iterator[float]:
        return iter((self.x, self.y, self.z, self.w))

    def to_tuple(self) -> tuple[float, float, float, float]:
        return self.x, self.y, self.z, self.w

    def to_list(self) -> list[float]:
        return list(self)

    def to_numpy(self) -> NDArray[np.float64]:
        return np.array(self.to_tuple(), dtype=np.float64)

    def to_rotation_matrix(self) -> NDArray[np.float64]:
        x, y, z, w = self.to_numpy() / math.hypot(*self)
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross, dtype=np.float64)

    def to_euler(self) -> Vector3:
        """Roll, pitch and yaw, about the fixed axes x, y and z in that order."""
        m = self.to_rotation_matrix()
        level = math.hypot(m[0, 0], m[1, 0])
        pitch = math.atan2(-m[2, 0], level)
        if level < 1e-7:
            return Vector3(math.atan2(-m[1, 2], m[1, 1]), pitch, 0.0)
        return Vector3(math.atan2(m[2, 1], m[2, 2]), pitch, math.atan2(m[1, 0], m[0, 0]))

    @classmethod
    def from_rotation_matrix(cls, matrix: ArrayLike) -> "Quaternion":
        (a, b, c), (d, e, f), (g, h, i) = np.asarray(matrix, dtype=np.float64).tolist()
        # Each row is the quaternion times one of its components. The largest component loses least.
        rows = (
            (1 + a - e - i, b + d, c + g, h - f),
            (b + d, 1 - a + e - i, f + h, c - g),
            (c + g, f + h, 1 - a - e + i, d - b),
            (h - f, c - g, d - b, 1 + a + e + i),
        )
        row = rows[max(range(4), key=lambda k: rows[k][k])]
        norm = math.copysign(math.hypot(*row), row[3])
        return cls(*(component / norm for component in row))


@dataclass(frozen=True)
class Pose:
    """A `position` in metres (`x`, `y`, `z`) and an `orientation` (`roll`, `pitch`, `yaw`, in radians)."""

    position: Vector3 = Vector3()
    orientation: Quaternion = Quaternion()

    @property
    def x(self) -> float:
        return self.position.x

    @property
    def y(self) -> float:
        return self.position.y

    @property
    def z(self) -> float:
        return self.position.z

    @property
    def roll(self) -> float:
        return self.orientation.to_euler().x

    @property
    def pitch(self) -> float:
        return self.orientation.to_euler().y

    @property
    def yaw(self) -> float:
        return self.orientation.to_euler().z


@dataclass(frozen=True)
class PoseStamped(Pose):
    """A pose with its time and frame."""

    ts: float = 0.0
    frame_id: str = ""


@dataclass(frozen=True)
class PointStamped(Vector3):
    """A point, in metres, with its time and frame."""

    ts: float = 0.0
    frame_id: str = ""


@dataclass(frozen=True)
class Twist:
    """A velocity: `linear` in metres a second, and `angular` in radians a second."""

    linear: Vector3 = Vector3()
    angular: Vector3 = Vector3()


@dataclass(frozen=True)
class TwistStamped(Twist):
    """A velocity with its time and frame."""

    ts: float = 0.0
    frame_id: str = ""


@dataclass(frozen=True)
class Transform:
    """The pose of `child_frame_id` in `frame_id`: a `translation` in metres, and a `rotation`."""

    translation: Vector3 = Vector3()
    rotation: Quaternion = Quaternion()
    frame_id: str = "world"
    child_frame_id: str = ""
    ts: float = 0.0


@dataclass(frozen=True)
class TFMessage:
    """Several `transforms`, sent together."""

    transforms: tuple[Transform, ...] = ()


ORIGIN = Pose()
STILL = Twist()


def pose_tuple(pose: Any) -> PoseTuple:
    """From 3 or 7 numbers, a 4x4 matrix, or a pose, odometry or transform message, ours or DimOS's."""
    for where, turn in (("position", "orientation"), ("translation", "rotation")):
        if hasattr(pose, where):
            p, q = getattr(pose, where), getattr(pose, turn)
            pose = (p.x, p.y, p.z, q.x, q.y, q.z, q.w)
    try:
        values = np.asarray((pose.x, pose.y, pose.z) if hasattr(pose, "z") else pose, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape not in ((3,), (7,), (4, 4)) or not np.isfinite(values).all():
        raise ValueError(
            f"{pose!r:.100} is not a pose. Give finite x, y, z; or x, y, z, qx, qy, qz, qw; "
            "or a 4x4 matrix; or a pose message."
        )
    if values.ndim == 2:
        values = np.append(values[:3, 3], Quaternion.from_rotation_matrix(values[:3, :3]).to_list())
    x, y, z, *turned = values.tolist()
    qx, qy, qz, qw = turned or (0.0, 0.0, 0.0, 1.0)
    return x, y, z, qx, qy, qz, qw
