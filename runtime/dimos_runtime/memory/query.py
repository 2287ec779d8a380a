"""What a stream has been asked for: filters, then an order, then an offset and a limit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from dimos_runtime.memory.observation import Observation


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
