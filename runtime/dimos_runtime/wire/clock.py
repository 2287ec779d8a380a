"""The clock for time limits, which stands still while the process is suspended."""

import os
import signal
import threading
import time

_LOOK_EVERY_S = 0.1
_SUSPENDED_AFTER_S = 0.5


def awake() -> float:
    """Seconds, as from `time.monotonic()`, less those for which this process was suspended.

    No clock of the system's leaves out SIGSTOP, a frozen container and a paused virtual machine. So the first
    call starts a thread that reads the time ten times a second, and a long gap between readings is left out.

    Readings compare only within one process. Do not call this in a template, or in a process that has yet to
    confine itself or enter a namespace: those must have one thread.
    """
    return _clock.read()


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may read the clock in the middle of a reading.
        self._last: tuple[float, float, float] | None = None

    def read(self) -> float:
        with self._lock:
            now, cpu = time.monotonic(), time.process_time()
            if self._last is None:
                self._last = now, cpu, now
                threading.Thread(target=self._keep_reading, name="awake", daemon=True).start()
            then, cpu_then, reading = self._last
            gap = now - then
            # Compiled code that holds the interpreter makes a gap too, but it uses the CPU meanwhile.
            reading += gap if gap < _SUSPENDED_AFTER_S else min(gap, cpu - cpu_then)
            self._last = now, cpu, reading
            return reading

    def _keep_reading(self) -> None:
        # A signal that this thread took would not interrupt the main thread's wait.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            time.sleep(_LOOK_EVERY_S)
            self.read()


def _start_afresh() -> None:
    global _clock
    _clock = _Clock()


_clock = _Clock()
os.register_at_fork(after_in_child=_start_afresh)
