"""The pool's choices, on real workers."""

import threading
from functools import partial

from dimos_policy.errors import InfrastructureError
from dimos_policy.jobs.environment import trusted_environment
from dimos_policy.jobs.job import Job, JobResult
from dimos_policy.jobs.pool import Pool
from dimos_policy.jobs.worker import LocalWorker


def local_worker():
    return LocalWorker(trusted_environment())


def test_no_job_waits_for_a_worker_that_has_no_room():
    room, over = threading.Semaphore(1), threading.Event()

    def start_worker():
        if not room.acquire(blocking=False):
            over.wait()
            raise InfrastructureError("Stopped.")
        return local_worker()

    with Pool(start_worker, 3) as pool:
        finished = list(pool.run(Job(str(n), partial(JobResult, n), str(n % 2)) for n in range(6)))
        over.set()
    assert sorted((each.result.value, each.attempts) for each in finished) == [(n, 1) for n in range(6)]


def test_worker_that_dies_while_idle_costs_no_attempt():
    workers = []
    with Pool(lambda: workers.append(local_worker()) or workers[-1], 1) as pool:
        pool.run_one(Job("first", partial(JobResult, 1)))
        workers[0].close()
        second = pool.run_one(Job("second", partial(JobResult, 2)))
    assert (second.result.value, second.attempts, len(workers)) == (2, 1, 2)


def test_job_fails_with_the_reason_when_no_worker_can_start():
    def start_worker():
        raise InfrastructureError("No room.")

    with Pool(start_worker, 2) as pool:
        finished = pool.run_one(Job("job", partial(JobResult, 1)))
    assert [str(each) for each in finished.failures] == ["No room."] * 3
