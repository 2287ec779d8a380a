"""Progress on stderr: bars on a terminal, a few plain lines elsewhere."""

import itertools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dimos_policy.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """An agent's or a policy's words must not steer the terminal."""
    return _CONTROL.sub("", str(text))


class TerminalProgress(Progress):
    def __call__(self, message: object) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        if total <= 1:
            yield lambda: None
        elif sys.stderr.isatty():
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
        else:
            counter = itertools.count(done + 1)

            def advance() -> None:
                count = next(counter)
                if count == total or (total >= 20 and count * 4 // total > (count - 1) * 4 // total):
                    self(f"{label}: {count}/{total}")

            yield advance


def progress_for(quiet: bool) -> Progress:
    return Progress() if quiet else TerminalProgress()
