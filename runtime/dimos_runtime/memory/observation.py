"""One row of a stream, and what a stream has been asked for: filters, then an order, an offset and a limit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dimos_runtime.memory.geometry import Pose, PoseStamped, PoseTuple, Quaternion, Vector3, pose_tuple


class Observation:
    """A value with its time, pose and tags. `data` and `tags` are decoded when first used."""

    __slots__ = (
        "_data",
        "_load_data",
        "_load_tags",
        "_tags",
        "id",
        "inline_value",
        "pose_tuple",
        "similarity",
        "ts",
    )

    def __init__(
        self,
        id: int,
        ts: float,
        pose_tuple: PoseTuple | None,
        tags: Any,
        data: Any,
        load_tags: Callable[[Any], dict[str, Any]] | None = None,
        load_data: Callable[[Any], Any] | None = None,
    ) -> None:
        """Where a loader is given, `tags` or `data` is its argument."""
        self.id = id
        self.ts = ts
        self.pose_tuple = pose_tuple
        self.similarity: float | None = None
        """To the vector of a `search`."""
        self.inline_value: float | None = None
        """A number that the file holds in the row itself, with no blob."""
        self._tags = tags
        self._data = data
        self._load_tags = load_tags
        self._load_data = load_data

    @property
    def data(self) -> Any:
        if self._load_data is not None:
            self._data, self._load_data = self._load_data(self._data), None
        return self._data

    @property
    def data_type(self) -> type:
        return type(self.data)

    @property
    def tags(self) -> dict[str, Any]:
        if self._load_tags is not None:
            self._tags, self._load_tags = self._load_tags(self._tags), None
        tags: dict[str, Any] = self._tags
        return tags

    @property
    def pose(self) -> Pose | None:
        pose = self.pose_tuple
        return None if pose is None else Pose(Vector3(*pose[:3]), Quaternion(*pose[3:]))

    @property
    def pose_stamped(self) -> PoseStamped | None:
        pose = self.pose
        return None if pose is None else PoseStamped(pose.position, pose.orientation, self.ts)

    def derive(
        self, *, data: Any, ts: float | None = None, pose: Any = ..., tags: dict[str, Any] | None = None
    ) -> "Observation":
        """A copy with other data. What is not given carries over."""
        kept = self if pose is ... else self.with_pose(pose)
        tags = self.tags if tags is None else tags
        return Observation(self.id, self.ts if ts is None else ts, kept.pose_tuple, tags, data)

    def tag(self, **tags: Any) -> "Observation":
        """A copy with these tags added."""
        merged = self.tags | tags
        return Observation(self.id, self.ts, self.pose_tuple, merged, self._data, None, self._load_data)

    def with_pose(self, pose: Any) -> "Observation":
        pose = None if pose is None else pose_tuple(pose)
        return Observation(self.id, self.ts, pose, self.tags, self._data, None, self._load_data)

    def __repr__(self) -> str:
        return f"Observation(id={self.id}, ts={self.ts}, pose={self.pose_tuple}, tags={self.tags})"


@dataclass(frozen=True)
class Filter:
    label: str
    matches: Callable[[Observation], object]
    sql: str = ""
    """The same test for SQLite, if it has one. `{table}` stands for the stream."""
    parameters: tuple[object, ...] = ()
    spatial: bool = False


@dataclass(frozen=True)
class Query:
    filters: tuple[Filter, ...] = ()
    order: str | None = None
    descending: bool = False
    offset: int = 0
    limit: int | None = None
    similar_to: object = None
    hits: int = 0

    def window(self, observations: Iterable[Observation]) -> Iterator[Observation]:
        return islice(observations, self.offset, None if self.limit is None else self.offset + self.limit)

    def apply(self, observations: Iterable[Observation]) -> Iterator[Observation]:
        """Answers the query in Python, for observations that are not rows of a file."""
        for each in self.filters:
            observations = filter(each.matches, observations)
        if field := self.order:
            observations = sorted(observations, key=lambda o: getattr(o, field), reverse=self.descending)
        return self.window(observations)

    def labels(self) -> list[str]:
        labels = [each.label for each in self.filters]
        if self.similar_to is not None:
            labels.append(f"vector_search(k={self.hits})")
        if self.order:
            labels.append(f"order_by({self.order}{' DESC' if self.descending else ''})")
        if self.offset:
            labels.append(f"offset({self.offset})")
        if self.limit is not None:
            labels.append(f"limit({self.limit})")
        return labels
