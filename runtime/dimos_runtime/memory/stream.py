"""A lazy sequence of observations, with the query methods of DimOS's `Stream`."""

import operator
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn, cast

import numpy as np

from dimos_runtime.memory.geometry import pose_tuple
from dimos_runtime.memory.observation import Filter, Observation, Query
from dimos_runtime.memory.schema import COLUMNS, IDENTIFIER
from dimos_runtime.memory.table import DEFAULT_HITS, Table

Source = Table | Callable[[], Iterable[Observation]]


class Stream:
    """A lazy query over one stream of a recording. Iterating gives observations: `id`, `ts`, `data`, `tags`, `pose`.

    Each method returns a new stream, and nothing is read until one is iterated or counted. As in DimOS, the order of
    calls does not matter: filters apply first, then the order, the offset and the limit. Times are seconds. For the
    `from_`, `to_` and `range_` methods, a bound of None is no bound.
    """

    def __init__(self, name: str, source: Source, query: Query | None = None) -> None:
        self.name = name
        self.source = source
        self._query = query or Query()

    def __iter__(self) -> Iterator[Observation]:
        if isinstance(self.source, Table):
            return self.source.observations(self._query)
        return self._query.apply(self.source())

    def __repr__(self) -> str:
        return " | ".join([f'Stream("{self.name}")', *self._query.labels()])

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("append", "save", "live", "subscribe", "observable", "drain_thread"):
            raise AttributeError(
                f"A recording is read-only and has no {name}(). For new rows, ask again with after(ts)."
            )
        raise AttributeError(f"A stream has no attribute {name!r}.", name=name, obj=self)

    def _asking(self, **changes: Any) -> "Stream":
        return Stream(self.name, self.source, replace(self._query, **changes))

    def _where(self, *filters: Filter) -> "Stream":
        return self._asking(filters=(*self._query.filters, *filters))

    # Filters

    def after(self, t: float) -> "Stream":
        """Those strictly after the time `t`."""
        return self._where(Filter(f"after({t})", lambda o: o.ts > t, "ts > ?", (float(t),)))

    def before(self, t: float) -> "Stream":
        """Those strictly before the time `t`."""
        return self._where(Filter(f"before({t})", lambda o: o.ts < t, "ts < ?", (float(t),)))

    def time_range(self, t1: float, t2: float) -> "Stream":
        """Those from the time `t1` to `t2`, both included."""
        label, ends = f"time_range({t1}, {t2})", (float(t1), float(t2))
        return self._where(Filter(label, lambda o: t1 <= o.ts <= t2, "ts BETWEEN ? AND ?", ends))

    def at(self, t: float, tolerance: float = 1.0) -> "Stream":
        """Those within `tolerance` of the time `t`."""
        label, values = f"at({t}, {tolerance})", (float(t), float(tolerance))
        return self._where(Filter(label, lambda o: abs(o.ts - t) <= tolerance, "abs(ts - ?) <= ?", values))

    def at_relative(self, t: float, tolerance: float = 1.0) -> "Stream":
        """Those within `tolerance` of `t`, which counts from the first observation."""
        return self.at(self.first().ts + t, tolerance)

    def near(self, pose: Any, radius: float) -> "Stream":
        """Those within `radius` metres of `pose`, which may also be a position."""
        if isinstance(pose, tuple | list | np.ndarray) and len(pose) == 2:
            pose = (*pose, 0.0)
        centre, radius = pose_tuple(pose)[:3], float(radius)

        def matches(observation: Observation) -> bool:
            at = observation.pose_tuple
            return at is not None and sum((at[k] - centre[k]) ** 2 for k in range(3)) <= radius * radius

        box = " AND ".join(f"{axis}_min >= ? AND {axis}_max <= ?" for axis in "xyz")
        distance = " + ".join(f"(pose_{axis} - ?) * (pose_{axis} - ?)" for axis in "xyz")
        sql = f'id IN (SELECT id FROM "{{table}}_rtree" WHERE {box}) AND {distance} <= ?'
        corners = [c + side for c in centre for side in (-radius, radius)]
        values = (*corners, *(c for c in centre for _ in range(2)), radius * radius)
        return self._where(Filter(f"near({centre}, {radius})", matches, sql, values, spatial=True))

    def tags(self, **tags: Any) -> "Stream":
        """Those that have all these `tags`, as in `tags(camera="front")`."""
        return self._where(*(_tag_filter(key, value) for key, value in tags.items()))

    def filter(self, pred: Callable[[Observation], object]) -> "Stream":
        """Those for which `pred(observation)` is true."""
        return self._where(Filter("filter(...)", pred))

    def search(self, query: Any, k: int | None = None) -> "Stream":
        """The `k` whose embeddings are most like the vector `query`, best first. Filters then apply to those."""
        if not isinstance(self.source, Table):
            raise TypeError("Only a stored stream has embeddings. Call search before map or transform.")
        return self._asking(similar_to=query, hits=DEFAULT_HITS if k is None else _count("k", k))

    def search_text(self, text: str) -> "Stream":
        """Those whose data, as a string, contains `text` in any case."""
        return self._where(Filter(f"search({text!r})", lambda o: text.lower() in str(o.data).lower()))

    # Order and windows. A bound of None is no bound.

    def order_by(self, field: str, desc: bool = False) -> "Stream":
        """Sorted by `field`, such as "ts" or "id", from the greatest if `desc`. Ties keep their recorded order."""
        fields = COLUMNS[:-1] if isinstance(self.source, Table) else ("id", "ts", "data")
        if field not in fields:
            raise ValueError(f"Cannot order by {field!r}. Choose from: {', '.join(fields)}.")
        return self._asking(order=field, descending=desc)

    def limit(self, k: int) -> "Stream":
        """At most the first `k`."""
        return self._asking(limit=_count("limit", k))

    def offset(self, n: int) -> "Stream":
        """All but the first `n`."""
        return self._asking(offset=_count("offset", n))

    def from_seek(self, i: int | None) -> "Stream":
        """From the position `i` on, counting from 0."""
        return self if i is None else self.offset(i)

    def to_seek(self, i: int | None) -> "Stream":
        """At most `i`, as with `limit`."""
        return self if i is None else self.limit(i)

    def range_seek(self, start: int | None, stop: int | None) -> "Stream":
        """From the position `start` up to, and without, `stop`."""
        return self.from_seek(start).to_seek(None if stop is None else stop - (start or 0))

    def from_timestamp(self, ts: float | None) -> "Stream":
        """Those strictly after the time `ts`."""
        return self if ts is None else self.after(ts)

    def to_timestamp(self, ts: float | None) -> "Stream":
        """Those strictly before the time `ts`."""
        return self if ts is None else self.before(ts)

    def from_time(self, seconds: float | None) -> "Stream":
        """Those more than `seconds` after the first observation."""
        return self.range_time(seconds, None)

    def to_time(self, seconds: float | None) -> "Stream":
        """Those less than `seconds` after the first observation."""
        return self.range_time(None, seconds)

    def range_time(self, start: float | None, stop: float | None) -> "Stream":
        """Those strictly between `start` and `stop`, which count from the first observation."""
        first = next(iter(self.limit(1)), None)
        if first is None:
            return self
        later = self if start is None else self.after(first.ts + start)
        return later if stop is None else later.before(first.ts + stop)

    # Transforms

    def transform(self, xf: Callable[[Iterator[Observation]], Iterable[Observation]]) -> "Stream":
        """The observations that `xf` yields, given an iterator of these."""
        return Stream(self.name, lambda: xf(iter(self)))

    def map(self, fn: Callable[[Observation], Observation | None]) -> "Stream":
        """Each observation replaced by `fn(observation)`, or dropped if that is None."""
        return self.transform(lambda found: (new for old in found if (new := fn(old)) is not None))

    def map_data(self, fn: Callable[[Observation], Any]) -> "Stream":
        """Each observation with `fn(observation)` as its data."""
        return self.map(lambda o: o.derive(data=fn(o)))

    def tap(self, fn: Callable[[Observation], object]) -> "Stream":
        """The same observations, with `fn` called on each as it passes."""

        def tapped(observation: Observation) -> Observation:
            fn(observation)
            return observation

        return self.map(tapped)

    def scan_data(self, state: Any, fn: Callable[[Any, Observation], tuple[Any, Any]]) -> "Stream":
        """As `map_data`, from a first `state`: `fn(state, observation)` returns the next state and the new data."""

        def scan(found: Iterator[Observation]) -> Iterator[Observation]:
            carried = state
            for observation in found:
                carried, data = fn(carried, observation)
                yield observation.derive(data=data)

        return self.transform(scan)

    def align(self, other: "Stream", *, tolerance: float) -> "Stream":
        """Pairs each observation with the nearest in time of `other`, or drops it if none is within `tolerance`.

        Both must be in time order. `data` becomes the two observations, by index or by their streams' names.
        """
        names = ("primary", "secondary") if self.name == other.name else (self.name, other.name)
        pair = cast(Any, namedtuple)("AlignedPair", names, rename=True)

        def merge(found: Iterator[Observation]) -> Iterator[Observation]:
            partners = iter(other)
            earlier, later = None, next(partners, None)
            for own in found:
                while later is not None and later.ts < own.ts:
                    earlier, later = later, next(partners, None)
                close = [o for o in (earlier, later) if o is not None and abs(o.ts - own.ts) <= tolerance]
                if close:
                    yield own.derive(data=pair(own, min(close, key=lambda o: abs(o.ts - own.ts))))

        return self.transform(merge)

    def materialize(self) -> "Stream":
        """Reads and decodes everything now. The result outlives the file."""
        held = [observation.derive(data=observation.data) for observation in self]
        return Stream(self.name, lambda: held)

    # Answers

    def to_list(self) -> list[Observation]:
        """Every observation, read now."""
        return list(self)

    def first(self) -> Observation:
        """The first in the stream's order. Raises `LookupError` if there is none."""
        for observation in self.limit(1):
            return observation
        raise LookupError(f"No matching observation in {self}.")

    def last(self) -> Observation:
        """The latest by time."""
        return self.order_by("ts", desc=True).first()

    def exists(self) -> bool:
        """Whether there is any observation."""
        return any(True for _ in self.limit(1))

    def count(self) -> int:
        """How many observations iterating gives."""
        return self.source.count(self._query) if isinstance(self.source, Table) else self.drain()

    def drain(self) -> int:
        """Iterates to the end, and says how many there were."""
        return sum(1 for _ in self)

    run = drain

    def get_time_range(self) -> tuple[float, float]:
        """The times of `first` and `last`."""
        return self.first().ts, self.last().ts

    def size_bytes(self) -> int | None:
        """The size of the stored data, or None for a part of a stream."""
        query = self._query
        whole = not query.filters and not query.offset and query.limit is None and not query.hits
        return self.source.size_bytes() if whole and isinstance(self.source, Table) else None

    def summary(self) -> str:
        """One line: the count, time span, rate and size."""
        count = self.count()
        if count == 0:
            return f"{self}: empty"
        start, end = self.get_time_range()
        details = [f"{end - start:.1f}s"]
        if end > start:
            details.append(f"{(count - 1) / (end - start):.2f} Hz")
        if (size := self.size_bytes()) is not None:
            details.append(f"{size:,} bytes")
        return f"{self}: {count} items, {_date(start)} to {_date(end)} ({', '.join(details)})"


def _tag_filter(key: str, value: Any) -> Filter:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    in_python = Filter(f"tags({key}={value!r})", lambda o: o.tags.get(key) == value)
    if IDENTIFIER.fullmatch(key) and isinstance(value, str | int | float | None):
        return replace(in_python, sql=f"json_extract(tags, '$.{key}') = ?", parameters=(value,))
    return in_python


def _count(name: str, value: int) -> int:
    if (count := operator.index(value)) < 0:
        raise ValueError(f"The {name} must be 0 or more, not {count}.")
    return count


def _date(ts: float) -> str:
    try:
        return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=ts):%Y-%m-%d %H:%M:%S}"
    except OverflowError:
        return str(ts)
