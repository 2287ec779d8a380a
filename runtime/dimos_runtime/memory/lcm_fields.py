"""The fields of an LCM message: big-endian numbers, counted strings, and ROS's header."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from dimos_runtime.memory.geometry import Pose, Quaternion, Vector3


class Fields:
    """Reads one message's fields in order. A short message raises ValueError or struct.error."""

    __slots__ = ("_at", "_blob")

    def __init__(self, blob: bytes, at: int) -> None:
        self._blob = blob
        self._at = at

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(layout, self._blob, self._at)
        self._at += struct.calcsize(layout)
        return values

    def integer(self) -> int:
        return int(self.take(">i")[0])

    def doubles(self, count: int) -> list[float]:
        return list(self.take(f">{count}d"))

    def raw(self, size: int) -> memoryview:
        start, self._at = self._at, self._at + size
        if not start <= self._at <= len(self._blob):
            raise ValueError(f"a field of {size} bytes does not fit in the message")
        return memoryview(self._blob)[start : self._at]

    def string(self) -> str:
        return str(self.raw(self.integer())[:-1], "utf-8", "replace")

    def header(self) -> tuple[float, str]:
        """The time and the frame's name."""
        seconds, nanoseconds, size = self.take(">4x3i")
        return seconds + nanoseconds / 1e9, str(self.raw(size)[:-1], "utf-8", "replace")

    def vector(self) -> Vector3:
        return Vector3(*self.take(">3d"))

    def quaternion(self) -> Quaternion:
        return Quaternion(*self.take(">4d"))

    def pose(self) -> tuple[Vector3, Quaternion]:
        x, y, z, qx, qy, qz, qw = self.take(">7d")
        return Vector3(x, y, z), Quaternion(qx, qy, qz, qw)


def pack_integers(*values: int) -> bytes:
    return struct.pack(f">{len(values)}i", *values)


def pack_doubles(values: Sequence[float], count: int) -> bytes:
    return struct.pack(f">{count}d", *values)


def pack_string(text: str) -> bytes:
    encoded = text.encode() + b"\0"
    return pack_integers(len(encoded)) + encoded


def pack_time(ts: float) -> bytes:
    seconds = math.floor(ts)
    return pack_integers(seconds, min(round((ts - seconds) * 1e9), 999_999_999))


def pack_header(ts: float, frame_id: str) -> bytes:
    return pack_integers(0) + pack_time(ts) + pack_string(frame_id)


def pack_vectors(*vectors: Vector3) -> bytes:
    return b"".join(struct.pack(">3d", *vector) for vector in vectors)


def pack_pose(pose: Pose) -> bytes:
    return struct.pack(">7d", *pose.position, *pose.orientation)
