"""Telling a person how a run is going."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Silent. The command line overrides it."""

    def __call__(self, message: object) -> None:
        """Report one line."""

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        """Count finished jobs by calling what this yields."""
        yield lambda: None
