"""The episode's Memory2 recording, and its trace of skill calls."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.blueprint.ending import Ending
from dimos_runtime.blueprint.link import Readings
from dimos_runtime.memory.writer import MemoryWriter
from dimos_runtime.wire.codec import encode
from dimos_runtime.wire.frame import Frame

STREAMS = ("readings", "action", "skill_calls", "color_image", "depth_image")

_MAX_ITEMS, _MAX_TEXT, _MAX_DEPTH = 16, 300, 3
_MAX_TRACE_BYTES = 16 << 20


class Recorder:
    """Stamps are simulated seconds. Sizes are counted before compression, so the cap is the same anywhere."""

    def __init__(self, path: str, control_hz: float, max_bytes: int) -> None:
        self.calls: list[dict[str, Any]] = []
        self._writer = MemoryWriter(path)
        self._control_hz = control_hz
        self._max_bytes = max_bytes
        self._bytes = self._trace_bytes = 0

    def tick(self, tick: int, action: NDArray[np.float64] | None, readings: Readings) -> None:
        self._count(sum(value.nbytes for value in readings.values()))
        if action is not None:
            self._writer.append("action", (tick - 1) / self._control_hz, action)
        self._writer.append("readings", tick / self._control_hz, readings)

    def frame(self, tick: int, camera: str, frame: Frame) -> None:
        self._count(frame.rgb.nbytes + frame.depth.nbytes)
        self._writer.append_frame(tick / self._control_hz, frame, {"camera": camera, "tick": tick})

    def message(self, tick: int, stream: str, value: object) -> None:
        """Of a stream of the blueprint's own. Raises `TypeError` or `ValueError` if Memory2 cannot hold it."""
        self._count(len(encode(value)))
        self._writer.append(stream, tick / self._control_hz, value)

    def call(self, call: dict[str, Any]) -> None:
        self._trace_bytes += len(encode(call))
        if self._trace_bytes > _MAX_TRACE_BYTES:
            raise Ending("broke_rule", f"The trace of skill calls passed {_MAX_TRACE_BYTES >> 20} MiB.")
        self.calls.append(call)
        self._writer.append(
            "skill_calls", call["start_tick"] / self._control_hz, call, tags={"skill": call["skill"]}
        )

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._max_bytes:
            raise Ending(
                "broke_rule", f"The recording passed {self._max_bytes >> 20} MiB. Capture fewer frames."
            )


def abridge(value: object, depth: int = 0) -> Any:
    """A value as a little JSON: small things whole, large things by their size."""
    if isinstance(value, np.ndarray | np.generic):
        return abridge(value.tolist(), depth) if 0 < value.size <= _MAX_ITEMS else f"<array {value.shape}>"
    if isinstance(value, float):
        return round(value, 4) if np.isfinite(value) else str(value)
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, str):
        return value[:_MAX_TEXT].encode("utf-8", "replace").decode()
    if isinstance(value, Frame):
        return repr(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, dict | list | tuple):
        return f"<{type(value).__name__}>"
    if depth > _MAX_DEPTH or len(value) > _MAX_ITEMS or (depth > 1 and _is_bulky(value)):
        return f"<{type(value).__name__} of {len(value)}>"
    if isinstance(value, dict):
        return {abridge(str(key)[:60]): abridge(item, depth + 1) for key, item in value.items()}
    return [abridge(item, depth + 1) for item in value]


def _is_bulky(value: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> bool:
    if len(value) <= 4 or isinstance(value, dict):
        return False
    return not all(isinstance(item, int | float) for item in value)
