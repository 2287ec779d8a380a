"""The standard streams, and what goes to stderr: progress, as bars or plain lines, and what plugins print."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import Any

from dimos_policy.errors import InfrastructureError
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


class _Outlet(io.FileIO):
    """What nobody is left to read is dropped: the reader of a pipe may go, and so may a terminal."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # A result that a full disk would not take is a failure. A line of progress is not.
            if self.fileno() == 1 and error.errno not in (errno.EPIPE, errno.EIO):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes again as it exits.
                raise InfrastructureError(f"The result could not be printed: {error.strerror}.") from None
            return len(data)


def open_streams() -> None:
    """Make stdout UTF-8, as JSON is in any locale, and keep it and stderr from ending a run by closing."""
    # If one was closed from the start, the next file to be opened would take its number, and its output.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout, sys.stderr = _stream(1, "utf-8"), _stream(2, getattr(sys.stderr, "encoding", None))


def _stream(descriptor: int, encoding: str | None) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(_Outlet(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)


def progress_for(quiet: bool) -> Progress:
    if quiet:
        return Progress()
    return _Bars() if sys.stderr.isatty() else LineProgress()


def stray_prints_aside() -> AbstractContextManager[object]:
    """Around any work that runs a plugin's code, since stdout holds the result alone."""
    return redirect_stdout(sys.stderr)
