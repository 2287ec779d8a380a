"""Recording a Memory2 file that DimOS opens as one of its own."""

import math
import os
import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dimos_runtime.memory.batches import BatchFile
from dimos_runtime.memory.codecs import encode
from dimos_runtime.memory.documents import to_json
from dimos_runtime.memory.frames import COLOR_STREAM, DEPTH_STREAM, split_frame
from dimos_runtime.memory.geometry import pose_tuple
from dimos_runtime.wire.frame import Frame

_NO_POSE = (None,) * 7


class MemoryWriter:
    """Creates a Memory2 recording at `path`. Rows reach the file in batches, and at `flush` and `close`.

    A value is encoded as it is appended, so the caller may go on changing its arrays. One that is refused
    leaves the recording as it was.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = BatchFile(path)
        self._lock = threading.Lock()
        self._frames = 0
        self.path = self._file.path

    @property
    def size_bytes(self) -> int:
        """Of all the data and tags appended so far, as stored."""
        return self._file.size_bytes

    def append(
        self, stream: str, ts: float, value: object, pose: Any = None, tags: Mapping[str, Any] | None = None
    ) -> None:
        """Add a row to `stream` at `ts` seconds, with `tags` by which a query can find it.

        `value` is one of `messages`, or JSON data, which may hold numpy arrays. A stream holds one kind.
        `pose` is x, y, z in metres; or those and a quaternion, xyzw; or a 4x4 matrix; or a pose message.
        """
        with self._lock:
            self._append({stream: value}, ts, pose, tags)

    def append_frame(self, ts: float, frame: Frame, tags: Mapping[str, Any] | None = None) -> None:
        """Add `frame` at `ts` seconds, with `tags`, to `color_image` and `depth_image`. `read_frames` gives it back."""
        if not (np.isfinite(frame.intrinsics).all() and np.isfinite(frame.pose).all()):
            raise ValueError("A frame's intrinsics and pose must be finite.")
        with self._lock:
            color, depth, tags = split_frame(ts, frame, self._frames, tags or {})
            self._append({COLOR_STREAM: color, DEPTH_STREAM: depth}, ts, frame.pose, tags)
            self._frames += 1

    def _append(
        self, values: dict[str, object], ts: float, pose: Any, tags: Mapping[str, Any] | None
    ) -> None:
        if not math.isfinite(ts):
            raise ValueError(f"The time of an observation must be a finite number of seconds, not {ts}.")
        place = _NO_POSE if pose is None else pose_tuple(pose)
        columns = (float(ts), None, *place, to_json(dict(tags)) if tags else "{}")
        ready = []
        for name, value in values.items():
            payload, codec, blob = encode(value)
            ready.append((self._file.stream(name, payload, codec), blob))
        for stream, blob in ready:
            self._file.add(stream, (stream.last_id + 1, *columns), blob)
        self._file.flush_if_full()

    def flush(self) -> None:
        """Makes every row so far visible to readers."""
        with self._lock:
            self._file.flush()

    def close(self) -> None:
        """Write the remaining rows, and close the file. The end of a `with` block does so too."""
        with self._lock:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
