"""Running agents at once, in threads of this process. They hold the key, and mostly wait for a model."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from dimos_policy.evaluations.runner.services import Services
from dimos_policy.jobs.resources import usable_memory

_POLL_SECONDS = 0.02
_CANCEL_GRACE_S = 25.0
# An allowance for an agent and its kernel, which stay on this machine however large the cluster.
_AGENT_BYTES = 512 << 20


def run_in_threads(
    works: Sequence[Callable[[], bool]], width: int, services: Services, *, inline: bool = False
) -> None:
    """Do `width` of the works at a time, in order, and return once all that began have ended.

    Each returns whether the run should go on. After one returns False or raises, no more begin. With `inline`,
    works that go one at a time run on the calling thread, where Ctrl-C reaches them directly.
    """
    width = max(1, min(width, len(works), usable_memory() // _AGENT_BYTES))
    if inline and width == 1:
        all(work() for work in works)
        return
    waiting, failures = deque(works), list[BaseException]()
    threads = [threading.Thread(target=_work, args=(waiting, failures), daemon=True) for _ in range(width)]
    try:
        for thread in threads:
            thread.start()
        # A signal may be delivered to another thread, and then wakes no blocked one.
        while any(thread.is_alive() for thread in threads):
            time.sleep(_POLL_SECONDS)
            if any(isinstance(failure, KeyboardInterrupt) for failure in failures):
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        waiting.clear()
        services.cancel.set()
        services.pool.close()
        deadline = time.monotonic() + _CANCEL_GRACE_S
        while any(thread.is_alive() for thread in threads) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        raise
    if failures:
        raise failures[0]


def _work(waiting: deque[Callable[[], bool]], failures: list[BaseException]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            work = waiting.popleft()
            try:
                go_on = work()
            except BaseException as error:  # noqa: BLE001 - It is raised again in the thread that waits.
                failures.append(error)
                go_on = False
            if not go_on:
                waiting.clear()
