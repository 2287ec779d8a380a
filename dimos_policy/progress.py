"""Telling a person how a run is going."""

import itertools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """An agent's or a policy's words must not steer the terminal."""
    return _CONTROL.sub("", str(text))


class Progress:
    """Silent."""

    def __call__(self, message: object) -> None:
        """Report one line."""

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        """Count finished jobs by calling what this yields."""
        yield lambda: None


class LineProgress(Progress):
    """Plain lines on stderr, for a log or a notebook."""

    def __call__(self, message: object) -> None:
        with suppress(OSError):  # Its reader may have gone.
            print(printable(message), file=sys.stderr, flush=True)

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        counter = itertools.count(done + 1)

        def advance() -> None:
            count = next(counter)
            if total > 1 and (count == total or count % max(25, total // 10) == 0):
                self(f"{label}: {count}/{total}")

        yield advance


class _Bars(LineProgress):
    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        if total <= 1:
            yield lambda: None
            return
        from rich import console, progress

        columns = (
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        )
        screen = console.Console(stderr=True)
        with progress.Progress(label, *columns, console=screen, redirect_stdout=False) as bars:
            task = bars.add_task(label, total=total, completed=done)
            yield lambda: bars.advance(task)


def progress_for(quiet: bool) -> Progress:
    """Bars on a terminal, and plain lines elsewhere."""
    if quiet:
        return Progress()
    return _Bars() if sys.stderr and sys.stderr.isatty() else LineProgress()
