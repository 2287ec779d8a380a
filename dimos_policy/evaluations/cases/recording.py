"""A recording as it stood at a cutoff. An agent is given a copy of that part, and never the file."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from dimos_policy.errors import Refused
from dimos_policy.evaluations.cases.environments import Dataset
from dimos_runtime.memory.copying import copy_memory
from dimos_runtime.memory.errors import UnreadableMemory
from dimos_runtime.memory.reader import Memory
from dimos_runtime.memory.runtime_map import MAP_STREAM, holds_clouds, runtime_map
from dimos_runtime.memory.stream import Stream

Span = tuple[float, float]


class _MemoryUpToCutoff(Memory):
    """A stored map may have been made from the whole recording, so the runtime map takes its place."""

    def __init__(self, path: Path, cutoff: float) -> None:
        super().__init__(path)
        self._cutoff = cutoff

    def list_streams(self) -> list[str]:
        return [name for name in super().list_streams() if name != MAP_STREAM]

    def stream(self, name: str, payload_type: type | None = None) -> Stream:
        if name == MAP_STREAM:
            return runtime_map(filter(holds_clouds, map(self.stream, self.list_streams())))
        return super().stream(name).time_range(-math.inf, self._cutoff)


@dataclass(frozen=True)
class FrozenRecording:
    path: Path
    dataset: Dataset
    cutoff: float
    selected: str = ""
    """The selections, in words."""

    def open(self) -> Memory:
        return _MemoryUpToCutoff(self.path, self.cutoff)

    def selections(self, memory: Memory) -> list[Stream]:
        """`memory` is from `open`."""
        if not self.dataset.select:
            return [stream for _, stream in memory.streams.items() if stream.exists()]
        return [
            memory.stream(each) if isinstance(each, str) else each(memory) for each in self.dataset.select
        ]

    def copy_to(self, destination: Path) -> None:
        with self.open() as memory:
            # The copy cuts again, since a selection may change the times of its rows.
            chosen = [lambda _, stream=stream: stream for stream in self.selections(memory)]
            copy_memory(self.path, destination, until=self.cutoff, selection=chosen)


def time_span(path: Path, field: str) -> Span:
    """Over all streams. `field` is what to call the path in a refusal."""
    if not path.is_file():
        raise Refused(
            f"{field}: there is no recording at {path}. A relative path starts at the file that names it."
        )
    try:
        with Memory(path) as memory:
            streams = [stream for _, stream in memory.streams.items() if stream.exists()]
            if not streams:
                raise Refused(f"{field}: {path} holds only empty streams, or none. Name another recording.")
            return min(s.order_by("ts").first().ts for s in streams), max(s.last().ts for s in streams)
    except (UnreadableMemory, OSError) as error:
        raise Refused(f"{field}: {error}") from None


def freeze_recording(path: Path, dataset: Dataset, span: Span, field: str) -> FrozenRecording:
    """Refuses a selection that fails or is empty. `field` is what to call `select`."""
    # In exact arithmetic, so that 0.57 of 100 s takes in a row at 57 s.
    start, end = map(Fraction, span)
    frozen = FrozenRecording(path, dataset, float(start + Fraction(str(dataset.progress)) * (end - start)))
    with frozen.open() as memory:
        try:
            streams = frozen.selections(memory)
            if not all(isinstance(stream, Stream) for stream in streams):
                raise TypeError("a selection must return a stream")
            empty = [stream.name for stream in streams if not stream.exists()]
        except Exception as error:  # noqa: BLE001 - A user's query may fail in any way.
            raise Refused(f"{field}: {type(error).__name__}: {error}") from None
    if empty:
        raise Refused(
            f"{field}: the stream {empty[0]!r} is empty, as selected up to the cutoff. Select more of it."
        )
    if len({stream.name for stream in streams}) < len(streams):
        raise Refused(f"{field}: a stream is selected twice. Join the two with `filter`.")
    return replace(frozen, selected="; ".join(map(repr, streams)) if dataset.select else "all")
