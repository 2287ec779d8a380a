"""`global_map`: the voxel cloud that a robot would have built from its point clouds so far."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.memory.errors import UnreadableData
from dimos_runtime.memory.observation import Observation
from dimos_runtime.memory.reader import Memory
from dimos_runtime.memory.sensors import PointCloud2
from dimos_runtime.memory.stream import Stream
from dimos_runtime.memory.table import Table

MAP_STREAM = "global_map"
VOXEL_M = 0.05

_FIXED_FRAMES = ("world", "map", "odom")
_BITS = 21
_HALF = 1 << (_BITS - 1)
_SHIFTS = np.array([2 * _BITS, _BITS, 0])
_BATCH = 1 << 18


def holds_clouds(stream: Stream) -> bool:
    return isinstance(stream.source, Table) and stream.source.payload.endswith("PointCloud2")


def runtime_map(clouds: Iterable[Stream]) -> Stream:
    """One observation, or none if no cloud has a pose. It is built when first read."""
    streams = list(clouds)
    return Stream(MAP_STREAM, functools.cache(lambda: _build(streams)))


class MappedMemory(Memory):
    """A recording that has a `global_map`: its own, or else one built from its clouds."""

    def list_streams(self) -> list[str]:
        stored = super().list_streams()
        return sorted({*stored, MAP_STREAM}) if self._clouds else stored

    def stream(self, name: str, payload_type: type | None = None) -> Stream:
        return self._map if name == MAP_STREAM and self._builds_map else super().stream(name)

    def summary(self) -> str:
        # Counting the map would build it.
        lines = [Memory.stream(self, name).summary() for name in super().list_streams()]
        if self._builds_map and self._clouds:
            lines.append(f'Stream("{MAP_STREAM}"): one cloud of {VOXEL_M} m voxels, built when first read')
        return "\n".join(lines)

    @property
    def _builds_map(self) -> bool:
        return MAP_STREAM not in super().list_streams()

    @functools.cached_property
    def _clouds(self) -> list[Stream]:
        return list(filter(holds_clouds, map(super().stream, super().list_streams())))

    @functools.cached_property
    def _map(self) -> Stream:
        return runtime_map(self._clouds)


def _build(streams: list[Stream]) -> list[Observation]:
    voxels: NDArray[np.int64] = np.empty(0, np.int64)
    pending: list[NDArray[np.int64]] = []
    waiting, latest = 0, None
    for ts, points in _placed(streams):
        latest = ts if latest is None else max(latest, ts)
        cells = np.floor(points / VOXEL_M) + _HALF
        cells = cells[((cells >= 0) & (cells < 2 * _HALF)).all(axis=1)]
        pending.append((cells.astype(np.int64) << _SHIFTS).sum(axis=1))
        if (waiting := waiting + len(cells) + 16) > max(_BATCH, len(voxels)):
            voxels, pending, waiting = np.unique(np.concatenate([voxels, *pending])), [], 0
    if latest is None:
        return []
    voxels = np.unique(np.concatenate([voxels, *pending]))
    centres = (((voxels[:, None] >> _SHIFTS) & (2 * _HALF - 1)) - _HALF + 0.5) * VOXEL_M
    cloud = PointCloud2(centres.astype(np.float32), "world", latest)
    return [Observation(1, latest, None, {"voxel_m": VOXEL_M}, cloud)]


def _placed(streams: list[Stream]) -> Iterator[tuple[float, NDArray[np.float64]]]:
    """A cloud in a fixed frame is already in place, and its pose only says where the sensor stood."""
    for stream in streams:
        for observation in stream:
            if (pose := observation.pose) is None:
                continue
            try:
                cloud = observation.data
            except UnreadableData:
                continue
            points = cloud.points().reshape(-1, 3)
            points = points[np.isfinite(points).all(axis=1)]
            if cloud.frame_id.strip("/") not in _FIXED_FRAMES:
                points = points @ pose.orientation.to_rotation_matrix().T + pose.position.to_numpy()
            yield observation.ts, points
