"""What runs inside Ray's own processes on a node: it hands each job to a worker like any local one."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.jobs.environment import trusted_environment
from dimos_policy.jobs.job import Job, JobResult
from dimos_policy.jobs.worker import LocalWorker
from dimos_runtime.process.lifetime import start_detached

_POLL_SECONDS = 0.5
# Ray kills an actor's children with it, so the one that clears up is an orphan. It waits for its input to end.
_SWEEPER = 'exec 3<&0; (cat <&3; sleep 0.5; chmod -R u+rwX -- "$0"; rm -rf -- "$0") &'


class NodeWorker:
    """A Ray actor. Ray ends it with the run's process, and its worker and templates follow by themselves."""

    def __init__(self, secrets: Sequence[str]) -> None:
        """`secrets` are names: a node may have been started from a shell that holds the key."""
        tempfile.tempdir = tempfile.mkdtemp(prefix="dimos-policy-")
        command, path = ["sh", "-c", _SWEEPER, tempfile.tempdir], os.environ.get("PATH", os.defpath)
        self._sweeper = start_detached(command, stdin=subprocess.PIPE, env={"PATH": path})
        self._sweeper.wait()
        self._worker = LocalWorker(trusted_environment(secrets))
        self._closed = threading.Event()

    def started(self) -> None:
        """Returns once Ray has found it a place."""

    def ended(self) -> None:
        """Returns when the worker has gone."""
        while self._worker.alive and not self._closed.wait(_POLL_SECONDS):
            pass

    def run(self, job: Job[Any]) -> tuple[JobResult[Any] | Refused | InfrastructureError, bool]:
        """The outcome, and whether the worker lives."""
        try:
            return self._worker.run(job), True
        except (Refused, InfrastructureError) as error:
            return error, self._worker.alive

    def close(self) -> None:
        self._worker.close()
        self._closed.set()
