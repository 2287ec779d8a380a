"""What goes to stderr: progress, as bars on a terminal and plain lines elsewhere, and what plugins print."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout

from dimos_policy.progress import LineProgress, Progress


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
    if quiet:
        return Progress()
    return _Bars() if sys.stderr.isatty() else LineProgress()


def stray_prints_aside() -> AbstractContextManager[object]:
    """Around any work that runs a plugin's code, since stdout holds the result alone."""
    return redirect_stdout(sys.stderr)
