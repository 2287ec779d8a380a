"""Waiting until the blueprint has dealt with every message, so that load does not decide what it saw."""

import os
import threading
import time
from collections.abc import Callable

from dimos_runtime.wire.clock import awake

_MOST_SECONDS = 4.0
_MOST_MISSES = 2
# Zenoh may hold a message back for a millisecond, to batch it.
_STILL_SECONDS = 0.002


def cpu_seconds(pid: int) -> float:
    """Of any process, to the nanosecond. The clock's id is the one that `clock_getcpuclockid` gives."""
    try:
        return time.clock_gettime((~pid << 3) | 2)
    except OSError:
        return 0.0


class Rest:
    """For process 1 of a namespace. A bus has no acknowledgements, but a message under way keeps a thread awake."""

    def __init__(self, world_is_busy: Callable[[], object]) -> None:
        self._world_is_busy = world_is_busy
        self._watchers: set[str] = set()
        self._misses = 0

    def wait(self) -> None:
        if self._misses >= _MOST_MISSES:
            return
        watcher, deadline = str(threading.get_native_id()), awake() + _MOST_SECONDS
        self._watchers.add(watcher)
        try:
            before = None
            while (now := self._look()) is None or now != before:
                if self._world_is_busy():
                    deadline = awake() + _MOST_SECONDS
                if awake() > deadline:
                    return self._miss()
                before = now
                time.sleep(_STILL_SECONDS)
            self._misses = 0
        finally:
            self._watchers.discard(watcher)

    def _miss(self) -> None:
        self._misses += 1
        then = "is no longer waited for" if self._misses >= _MOST_MISSES else "was not waited for"
        print(
            f"The blueprint was still busy after {_MOST_SECONDS:g} s and {then}. This episode may not repeat."
        )

    def _look(self) -> list[float] | None:
        """The CPU time of each other process, or None if a thread is awake or waits for the world."""
        if self._world_is_busy():
            return None
        pids = [name for name in os.listdir("/proc") if name.isdigit()]
        try:
            for pid in pids:
                for thread in os.listdir(f"/proc/{pid}/task"):
                    if thread not in self._watchers and _is_awake(f"/proc/{pid}/task/{thread}/stat"):
                        return None
        except (FileNotFoundError, ProcessLookupError):
            return None
        return [cpu_seconds(int(pid)) for pid in pids if pid != "1"]


def _is_awake(status: str) -> bool:
    descriptor = os.open(status, os.O_RDONLY)
    try:
        return os.read(descriptor, 64).rpartition(b") ")[2].startswith((b"R", b"D"))
    finally:
        os.close(descriptor)
