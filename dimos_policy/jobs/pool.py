"""Scheduling jobs on workers: affinity, retries, and results as they come."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from dimos_policy.errors import InfrastructureError, ResourceShortage
from dimos_policy.jobs.job import CodeChanged, Finished, Job
from dimos_policy.jobs.resources import usable_cores, usable_memory
from dimos_policy.jobs.worker import Worker

_POLL_SECONDS = 0.1
_CLOSE_SECONDS = 2.0
_USABLE_MEMORY = 0.8


@dataclass(eq=False)
class _Batch:
    # Bounded, so that results wait on their workers and not in memory when the disk is slow.
    results: "queue.Queue[Finished | Exception]" = field(default_factory=lambda: queue.Queue(maxsize=4))
    abandoned: bool = False


@dataclass(eq=False)
class _Ticket:
    job: Job
    batch: _Batch
    failures: list[InfrastructureError] = field(default_factory=list)


@dataclass(eq=False)
class _Seat:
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
        self._waiting: dict[str, deque[_Ticket]] = {}
        self._seats: list[_Seat] = []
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
            self.size = min(self.size, max(1, room + len(self._seats)))

    def run(self, jobs: Iterable[Job]) -> Iterator[Finished]:
        """In the order that they finish. A job's `Refused` is raised here."""
        batch, count = _Batch(), 0
        with self._changed:
            for job in jobs:
                self._waiting.setdefault(job.affinity, deque()).append(_Ticket(job, batch))
                count += 1
            unserved = sum(map(len, self._waiting.values())) - sum(seat.idle for seat in self._seats)
            for _ in range(min(unserved, self.size - len(self._seats))):
                self._seats.append(seat := _Seat())
                thread = threading.Thread(target=self._serve, args=(seat,), daemon=True)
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

    def run_one(self, job: Job) -> Finished:
        (finished,) = self.run([job])
        return finished

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            closers = [threading.Thread(target=seat.worker.close) for seat in self._seats if seat.worker]
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _serve(self, seat: _Seat) -> None:
        while not self._closed:
            trouble = self._staff(seat)
            if (ticket := self._take(seat)) is None or ticket.batch.abandoned:
                continue
            if trouble is None and not (seat.worker and seat.worker.alive):
                self._put_back(ticket)  # The worker died while idle, which costs the job no attempt.
                continue
            result: Finished | Exception
            try:
                if trouble is not None:
                    raise trouble
                assert seat.worker is not None
                result = Finished(ticket.job, seat.worker.run(ticket.job), ticket.failures)
            except CodeChanged as error:
                result = error
            except InfrastructureError as error:
                ticket.failures.append(error)
                if len(ticket.failures) <= ticket.job.retries and not isinstance(error, ResourceShortage):
                    self._put_back(ticket)
                    continue
                result = Finished(ticket.job, None, ticket.failures)
            except Exception as error:  # noqa: BLE001 - It is raised again in the thread that waits.
                result = error
            seat.idle = True
            while not (ticket.batch.abandoned or self._closed):
                with contextlib.suppress(queue.Full):
                    ticket.batch.results.put(result, timeout=_POLL_SECONDS)
                    break

    def _staff(self, seat: _Seat) -> Exception | None:
        """Why the seat has no worker. Its next job fails with that."""
        if seat.worker is not None and seat.worker.alive:
            return None
        with self._changed:
            seat.affinity, seat.idle = None, True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or self._waiting)
            if self._closed:
                return None
        try:
            if seat.worker is not None:
                seat.worker.close()
            worker = self._start_worker()
        except Exception as error:  # noqa: BLE001 - It is raised again in the thread that waits.
            return error
        with self._changed:
            seat.worker, closed = worker, self._closed
        if closed:
            worker.close()
        return None if worker.alive else InfrastructureError("A worker died as it started.")

    def _put_back(self, ticket: _Ticket) -> None:
        with self._changed:
            self._waiting.setdefault(ticket.job.affinity, deque()).appendleft(ticket)
            self._changed.notify_all()

    def _take(self, seat: _Seat) -> _Ticket | None:
        with self._changed:
            seat.idle = seat.asking = True
            while not self._closed and (affinity := self._choose(seat)) is None:
                self._changed.wait()
            if self._closed:
                return None
            assert affinity is not None
            seat.affinity, seat.last_used = affinity, time.monotonic()
            seat.idle = seat.asking = False
            ticket = self._waiting[affinity].popleft()
            if not self._waiting[affinity]:
                del self._waiting[affinity]
            self._changed.notify_all()
            return ticket

    def _choose(self, seat: _Seat) -> str | None:
        """Its own affinity; else one that nobody has warm; else help with the longest queue."""
        if seat.affinity in self._waiting:
            return seat.affinity
        # The templates to give up are those unused for longest: others may serve an exploration under way.
        if any(other.asking and other.last_used < seat.last_used for other in self._seats):
            return None
        warm = {other.affinity for other in self._seats}
        about_to_take = {other.affinity for other in self._seats if other.idle}
        free = [affinity for affinity in self._waiting if affinity not in about_to_take]
        cold = next((affinity for affinity in free if affinity not in warm), None)
        return (
            cold if cold is not None else max(free, key=lambda each: len(self._waiting[each]), default=None)
        )
