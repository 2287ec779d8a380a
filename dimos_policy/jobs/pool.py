"""Scheduling jobs on workers: affinity, retries, and results as they come."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dimos_policy.errors import InfrastructureError, ResourceShortage
from dimos_policy.jobs.job import CodeChanged, Finished, Job, Value
from dimos_policy.jobs.resources import usable_cores, usable_memory
from dimos_policy.jobs.worker import Worker

_POLL_SECONDS = 0.1
_CLOSE_SECONDS = 2.0
_USABLE_MEMORY = 0.8


@dataclass(eq=False)
class _Batch:
    # Bounded, so that results wait on their workers and not in memory when the disk is slow.
    results: "queue.Queue[Finished[Any] | Exception]" = field(default_factory=lambda: queue.Queue(maxsize=4))
    abandoned: bool = False


@dataclass(eq=False)
class _QueuedJob:
    job: Job[Any]
    batch: _Batch
    failures: list[InfrastructureError] = field(default_factory=list)


@dataclass(eq=False)
class _Slot:
    affinity: str | None = None
    idle: bool = True
    worker: Worker | None = None
    asking: bool = False
    """Whether it is waiting for a job, and so hears of each new one."""
    last_used: float = 0.0


class Pool:
    """Workers start when there is work for them. Several threads may run jobs at once."""

    def __init__(self, start_worker: Callable[[], Worker], size: int | None = None) -> None:
        """Without a `size`, it is the number of cores, or as many as `fit` allows.

        `start_worker` may wait for room. No job waits with it.
        """
        self.size = size or usable_cores()
        self._chosen = size is not None
        self._start_worker = start_worker
        self._waiting: dict[str, deque[_QueuedJob]] = {}
        self._slots: list[_Slot] = []
        self._threads: list[threading.Thread] = []
        self._changed = threading.Condition()
        self._closed = False

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fit(self, bytes_per_worker: int) -> None:
        if not self._chosen and bytes_per_worker > 0:
            room = int(usable_memory() * _USABLE_MEMORY) // bytes_per_worker
            self.size = min(self.size, max(1, room + len(self._slots)))

    def run(self, jobs: Iterable[Job[Value]]) -> Iterator[Finished[Value]]:
        """In the order that they finish. A job's `Refused` is raised here."""
        batch, count = _Batch(), 0
        with self._changed:
            for job in jobs:
                self._waiting.setdefault(job.affinity, deque()).append(_QueuedJob(job, batch))
                count += 1
            unserved = sum(map(len, self._waiting.values())) - sum(slot.idle for slot in self._slots)
            for _ in range(min(unserved, self.size - len(self._slots))):
                self._slots.append(slot := _Slot())
                thread = threading.Thread(target=self._serve, args=(slot,), daemon=True)
                thread.start()
                self._threads.append(thread)
            self._changed.notify_all()
        try:
            while count:
                if self._closed:
                    raise InfrastructureError("The run was stopped.")
                try:
                    result = batch.results.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if isinstance(result, Exception):
                    raise result
                count -= 1
                yield result
        finally:
            batch.abandoned = True

    def run_one(self, job: Job[Value]) -> Finished[Value]:
        (finished,) = self.run([job])
        return finished

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            closers = [threading.Thread(target=slot.worker.close) for slot in self._slots if slot.worker]
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _serve(self, slot: _Slot) -> None:
        while not self._closed:
            trouble = self._ensure_worker(slot)
            if (queued := self._take(slot)) is None or queued.batch.abandoned:
                continue
            if trouble is None and not (slot.worker and slot.worker.alive):
                self._put_back(queued)  # The worker died while idle, which costs the job no attempt.
                continue
            result: Finished[Any] | Exception
            try:
                if trouble is not None:
                    raise trouble
                assert slot.worker is not None
                result = Finished(queued.job, slot.worker.run(queued.job), queued.failures)
            except CodeChanged as error:
                result = error
            except InfrastructureError as error:
                queued.failures.append(error)
                if len(queued.failures) <= queued.job.retries and not isinstance(error, ResourceShortage):
                    self._put_back(queued)
                    continue
                result = Finished(queued.job, None, queued.failures)
            except Exception as error:  # noqa: BLE001 - It is raised again in the thread that waits.
                result = error
            slot.idle = True
            while not (queued.batch.abandoned or self._closed):
                with contextlib.suppress(queue.Full):
                    queued.batch.results.put(result, timeout=_POLL_SECONDS)
                    break

    def _ensure_worker(self, slot: _Slot) -> Exception | None:
        """Why the slot has no worker. Its next job fails with that."""
        if slot.worker is not None and slot.worker.alive:
            return None
        with self._changed:
            slot.affinity, slot.idle = None, True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or self._waiting)
            if self._closed:
                return None
        try:
            if slot.worker is not None:
                slot.worker.close()
            worker = self._start_worker()
        except Exception as error:  # noqa: BLE001 - It is raised again in the thread that waits.
            return error
        with self._changed:
            slot.worker, closed = worker, self._closed
        if closed:
            worker.close()
        return None if worker.alive else InfrastructureError("A worker died as it started.")

    def _put_back(self, queued: _QueuedJob) -> None:
        with self._changed:
            self._waiting.setdefault(queued.job.affinity, deque()).appendleft(queued)
            self._changed.notify_all()

    def _take(self, slot: _Slot) -> _QueuedJob | None:
        with self._changed:
            slot.idle = slot.asking = True
            while not self._closed and (affinity := self._choose(slot)) is None:
                self._changed.wait()
            if self._closed:
                return None
            assert affinity is not None
            slot.affinity, slot.last_used = affinity, time.monotonic()
            slot.idle = slot.asking = False
            queued = self._waiting[affinity].popleft()
            if not self._waiting[affinity]:
                del self._waiting[affinity]
            self._changed.notify_all()
            return queued

    def _choose(self, slot: _Slot) -> str | None:
        """Its own affinity; else one that nobody has warm; else help with the longest queue."""
        if slot.affinity in self._waiting:
            return slot.affinity
        # The templates to give up are those unused for longest: others may serve an exploration under way.
        if any(other.asking and other.last_used < slot.last_used for other in self._slots):
            return None
        warm = {other.affinity for other in self._slots}
        about_to_take = {other.affinity for other in self._slots if other.idle}
        free = [affinity for affinity in self._waiting if affinity not in about_to_take]
        cold = [affinity for affinity in free if affinity not in warm]
        return cold[0] if cold else max(free, key=lambda each: len(self._waiting[each]), default=None)
