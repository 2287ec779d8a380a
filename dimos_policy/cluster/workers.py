"""Workers on a Ray cluster. Ray places them and carries messages; the pool still schedules the jobs."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from dimos_policy.jobs.job import Value
from dimos_runtime.wire.clock import awake

# Ray would otherwise report usage, upload the current folder under `uv run`, and start a cluster of its own.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_ENABLE_AUTO_CONNECT="0")

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dimos_policy.cluster.node import NodeWorker
from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.jobs.job import RETRIES, Job, JobResult
from dimos_policy.jobs.pool import Pool
from dimos_policy.jobs.worker import Worker, attempt

STARVED_AFTER_S = 300.0
"""How long a run waits while the cluster has room for none of its workers."""

_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 10.0
_CHECK_SECONDS = 120.0
_CLOSE_SECONDS = 5.0

_joined: set[str] = set()


class _Lost(InfrastructureError):
    """An actor died, or its node did."""


def connect(address: str) -> None:
    """A process joins one cluster, and stays until it exits. One that it has already joined is `auto`."""
    if ray.is_initialized():
        if address not in {"auto", *_joined}:
            raise Refused(
                f"This process is already on a Ray cluster. Pass ray='auto' in place of {address!r}."
            )
        return
    if address != "auto":
        _check_reachable(address)
    try:
        with _own_sigterm():
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ImportError, RayError) as error:
        raise Refused(
            f"--ray {address}: the cluster could not be joined: {error}\n"
            "Run this command on one of its nodes, with the same versions of Python and Ray."
        ) from None
    _joined.add(address)


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying a wrong address for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise Refused(f'--ray {address!r} must be HOST:PORT, as `ray start --head` prints it, or "auto".')
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise Refused(
            f"--ray {address}: nothing answers there ({error.strerror or error}). "
            "Start a cluster with `ray start --head`, or correct the address."
        ) from None


@contextlib.contextmanager
def _own_sigterm() -> Iterator[None]:
    """Ray's handler would exit without recording that the run was cancelled."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def on_every_node(job: Job[Value]) -> list[JobResult[Value]]:
    """On each that has a CPU. A node that cannot do it is refused by name."""
    task: Any = ray.remote(attempt)
    calls = []
    for node in ray.nodes():  # type: ignore[no-untyped-call]
        if node["Alive"] and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            call = task.options(num_cpus=0, scheduling_strategy=there).remote(job)
            calls.append((f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})", call))
    if not calls:
        raise Refused("No node of the Ray cluster has a CPU. Add one with `ray start --address`.")
    results = []
    for name, call in calls:
        try:
            result = ray.get(call, timeout=_CHECK_SECONDS)
        except RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            result = Refused(
                f"{cause}\nInstall the same dimos-policy[ray] in the Python that runs Ray there."
            )
        if isinstance(result, Exception):
            raise Refused(f"The Ray node {name} cannot run episodes: {result}")
        results.append(result)
    return results


class RayPool(Pool):
    """One CPU a worker. Without a `size`, it asks for all that the cluster has."""

    def __init__(self, size: int | None, secrets: Sequence[str], wrap: Callable[[Worker], Worker]) -> None:
        cores = int(ray.cluster_resources().get("CPU", 1))
        super().__init__(lambda: wrap(self._place()), size or max(1, cores))
        self._secrets = tuple(secrets)
        self._worker_bytes = 0
        self._placed: list[RayWorker] = []
        self._no_worker_since: float | None = None

    def fit(self, bytes_per_worker: int) -> None:
        """Each later worker reserves its memory, so Ray overfills no node."""
        if not self._chosen:
            self._worker_bytes = max(self._worker_bytes, bytes_per_worker)

    def _place(self) -> Worker:
        # Until Ray learns that a node has died it places workers there, and no job should pay for that.
        for _ in range(RETRIES):
            with contextlib.suppress(_Lost):
                return self._place_once()
        return self._place_once()

    def _place_once(self) -> Worker:
        worker = RayWorker(self._secrets, self._worker_bytes)
        try:
            while not worker.await_start(_POLL_SECONDS):
                if self._closed:
                    raise InfrastructureError("The run was stopped.")
                if any(each.alive for each in self._placed):
                    self._no_worker_since = None
                    continue
                since = self._no_worker_since = self._no_worker_since or awake()
                if awake() - since > STARVED_AFTER_S:
                    raise InfrastructureError(
                        f"The Ray cluster has had no free CPU for {STARVED_AFTER_S:g} s."
                    )
        except InfrastructureError:
            worker.close()
            raise
        self._placed.append(worker)
        self._no_worker_since = None
        return worker


class RayWorker:
    def __init__(self, secrets: Sequence[str], memory: int) -> None:
        kind: Any = ray.remote(NodeWorker)
        self._actor = kind.options(
            num_cpus=1, memory=memory or None, max_concurrency=4, scheduling_strategy="SPREAD"
        ).remote(secrets)
        self._starting, self._ending = self._actor.started.remote(), self._actor.ended.remote()
        self._started = self._lost = self._closed = False
        self._closing = threading.Lock()

    def await_start(self, wait_s: float) -> bool:
        if _is_ready(self._starting, wait_s):
            self._get(self._starting)
            self._started = True
        return self._started

    @property
    def alive(self) -> bool:
        return not (self._lost or self._closed or _is_ready(self._ending, 0))

    def run(self, job: Job[Value]) -> JobResult[Value]:
        reply: tuple[JobResult[Any] | Exception, bool] = self._get(self._actor.run.remote(job))
        result, lives = reply
        self._lost = not lives
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        with self._closing:
            if not self._closed:
                self._closed = True
                if self._started:
                    _is_ready(self._actor.close.remote(), _CLOSE_SECONDS)
                ray.kill(self._actor)

    def _get(self, call: Any) -> Any:
        while not _is_ready(call, _POLL_SECONDS):
            if self._closed:
                raise InfrastructureError("The run was stopped.")
        try:
            return ray.get(call)
        except RayError as error:
            self._lost = True
            raise _Lost("A Ray worker or its node was lost.", str(error)) from None


def _is_ready(call: Any, wait_s: float) -> bool:
    return bool(ray.wait([call], timeout=wait_s)[0])
