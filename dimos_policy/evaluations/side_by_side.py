"""Running explorations at once, each in a thread. They mostly wait for a model."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from dimos_policy.evaluations.flow import Services
from dimos_policy.jobs.resources import usable_memory

_POLL_SECONDS = 0.1
_CANCEL_GRACE_S = 5.0
# An allowance for an agent and its kernel, which stay on this machine however large the cluster.
_EXPLORATION_BYTES = 512 << 20


def side_by_side(works: Sequence[Callable[[], bool]], width: int, services: Services) -> None:
    """Returns once every work that began has ended. After one returns False or raises, no more begin."""
    width = min(width, len(works), usable_memory() // _EXPLORATION_BYTES)
    if width <= 1:
        all(work() for work in works)
        return
    waiting, threads = deque(works), list[threading.Thread]()
    outcomes: queue.Queue[bool | BaseException] = queue.Queue()
    running, failure = 0, None
    try:
        while waiting or running:
            if waiting and running < width:
                thread = threading.Thread(target=_do, args=(waiting.popleft(), outcomes), daemon=True)
                thread.start()
                threads.append(thread)
                running += 1
                continue
            try:
                # A signal may be delivered to another thread, and then wakes no blocked one.
                outcome = outcomes.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            running -= 1
            if isinstance(outcome, KeyboardInterrupt):
                raise outcome
            if outcome is not True:
                waiting.clear()
            if isinstance(outcome, BaseException):
                failure = failure or outcome
    except KeyboardInterrupt:
        services.cancel.set()
        services.pool.close()
        deadline = time.monotonic() + _CANCEL_GRACE_S
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        raise
    if failure is not None:
        raise failure


def _do(work: Callable[[], bool], outcomes: "queue.Queue[bool | BaseException]") -> None:
    try:
        outcomes.put(work())
    except BaseException as error:  # noqa: BLE001 - It is raised again in the thread that waits.
        outcomes.put(error)
