"""A new recording that holds a part of another, and no trace of the rest."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dimos_runtime.memory.batches import BatchFile
from dimos_runtime.memory.codecs import encode
from dimos_runtime.memory.documents import to_json
from dimos_runtime.memory.reader import Memory, open_memory
from dimos_runtime.memory.stream import Stream
from dimos_runtime.memory.table import Table

Selector = str | Callable[[Memory], Stream]
"""A stream's name, or a query such as `lambda memory: memory.streams.odom.limit(10)`."""


def copy_memory(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    until: float | None = None,
    selection: Iterable[Selector] | None = None,
) -> None:
    """Copies the selected streams, by default all, keeping the rows with `ts <= until`.

    Stored data is copied without being decoded. Rows are numbered afresh and a stream left with no rows is
    left out, since a gap or a name would tell of what was cut. A failure leaves no destination.
    """
    if until is not None and math.isnan(until):
        raise ValueError("until must be a time in seconds, or None to copy to the end.")
    with open_memory(source) as memory:
        streams = _select(memory, [selection] if isinstance(selection, str) else selection)
        copy = BatchFile(destination)
        try:
            for stream in streams:
                kept = stream if until is None else stream.time_range(-math.inf, until)
                for columns, payload, codec, blob in _rows(kept):
                    target = copy.stream(stream.name, payload, codec)
                    copy.add(target, (target.last_id + 1, *columns), blob)
                    copy.flush_if_full()
            copy.close()
        except BaseException:
            copy.discard()
            raise


def _select(memory: Memory, selection: Iterable[Selector] | None) -> list[Stream]:
    streams: dict[str, Stream] = {}
    for selector in memory.list_streams() if selection is None else selection:
        stream = memory.stream(selector) if isinstance(selector, str) else selector(memory)
        if not isinstance(stream, Stream):
            raise TypeError(f"A selection must return a stream, not a {type(stream).__name__}.")
        if streams.setdefault(stream.name, stream) is not stream:
            raise ValueError(f"The stream {stream.name!r} is selected twice. Join the two with `filter`.")
    return list(streams.values())


def _rows(stream: Stream) -> Iterator[tuple[tuple[Any, ...], str, str, bytes | None]]:
    table = stream.source
    for observation in stream:
        value = blob = None
        if isinstance(table, Table):
            payload, codec = table.payload, table.codec
            if (value := observation.inline_value) is None:
                blob = table.blob(observation.id)
        else:
            payload, codec, blob = encode(observation.data)
        pose = observation.pose_tuple or (None,) * 7
        yield (observation.ts, value, *pose, to_json(observation.tags)), payload, codec, blob
