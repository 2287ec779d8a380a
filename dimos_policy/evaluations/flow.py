"""What every kind of run is: a flow, carried out in a run directory and published."""

import contextlib
import json
import platform
import threading
import traceback
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.survey import DIGEST_VERSION, DIGESTS
from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.evaluations.cluster import cluster_pool
from dimos_policy.evaluations.resuming import check_resumable, is_complete, is_of_earlier_release, take_over
from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.explore.session import spend
from dimos_policy.jobs.environment import cpu_features, trusted_environment
from dimos_policy.jobs.ledger import HeldWorker, Ledger
from dimos_policy.jobs.pool import Pool
from dimos_policy.jobs.shelf import release_orphaned_templates
from dimos_policy.jobs.worker import LocalWorker
from dimos_policy.progress import Progress
from dimos_policy.store.records import RunRecord
from dimos_policy.store.run_directory import (
    RUN_FILE,
    RunDirectory,
    now,
    read_run_record,
)


@dataclass(frozen=True)
class Services:
    settings: RunSettings
    pool: Pool
    progress: Progress
    cancel: threading.Event = field(default_factory=threading.Event)
    node_cpus: set[str] = field(default_factory=set)
    """The CPU features of each kind of Ray node. They decide an episode's last bits, in place of ours."""
    ledger: Ledger = field(default_factory=Ledger)
    """It holds the `pool`'s results to the code that the run started with."""
    old_digests: dict[str, dict[str, str]] = field(default_factory=dict)
    """Of each task that has been surveyed."""

    def sandbox(self, private: Iterable[str] = ()) -> Sandbox:
        return Sandbox(self.settings.isolation, tuple(private))


@contextlib.contextmanager
def open_services(
    settings: RunSettings, progress: Progress, secrets: Iterable[str] = ()
) -> Iterator[Services]:
    """`secrets` are the environment variables that workers must not have."""
    Sandbox(settings.isolation).check()
    ledger = Ledger()
    if settings.ray is None:
        environment, node_cpus = trusted_environment(secrets), set[str]()
        pool = Pool(lambda: HeldWorker(LocalWorker(environment), ledger), settings.workers)
    else:
        pool, node_cpus = cluster_pool(settings.ray, settings, tuple(secrets), ledger)
    with pool:
        services = Services(settings, pool, progress, node_cpus=node_cpus, ledger=ledger)
        try:
            yield services
        finally:
            services.cancel.set()
            release_orphaned_templates()


Finish = Callable[[Path, Services], None]
"""Adds to a run that has its `run.json` and is about to be published."""


class Flow(ABC):
    """Building one does all the refusing. Nothing is written until `run`."""

    kind: ClassVar[str]

    @abstractmethod
    def specification(self) -> dict[str, Any]:
        """All that decides the result, as JSON. A run resumes only under the same."""

    @abstractmethod
    def run(self, directory: RunDirectory) -> None:
        """Do whatever the journal does not show as finished."""

    @abstractmethod
    def summarise(self, directory: RunDirectory) -> dict[str, Any]:
        """Write the derived files, and return this flow's fields of the `RunRecord`. An `error` fails the run."""

    def fingerprint(self) -> dict[str, Any]:
        """Versions and digests that must not change within a run."""
        return {}

    def estimate(self) -> dict[str, Any]:
        """For a dry run: how much work this is, with `max_cost_usd`."""
        return {"max_cost_usd": 0.0}


def conduct(flow: Flow, output: Path, services: Services, finish: Finish | None = None) -> RunRecord:
    """`output` has passed `check_output`. An interrupted run is left in `output.partial`."""
    settings = services.settings
    conditions = settings.model_dump(include={"timeout", "isolation", "clock"})
    specification = json.loads(json.dumps({**flow.specification(), **conditions}, default=str))
    identity = {"kind": flow.kind, "specification": specification, "fingerprint": flow.fingerprint()}
    identity[DIGESTS] = DIGEST_VERSION
    check_resumable(output, identity, services.ledger, services.old_digests)
    if is_complete(output):
        services.progress(f"{output} is already complete, and stays as it is.")
        return read_run_record(output)
    with contextlib.closing(RunDirectory(output)) as directory:
        start = directory.journal.get("run", "start")
        if start is None:
            directory.journal.add(
                "run", "start", {"run_id": uuid.uuid4().hex, "started_at": now(), **identity}
            )
        elif not settings.resume:
            raise Refused(f"{directory.path} holds another run. Name another --output.")
        elif is_of_earlier_release(start) and (again := take_over(directory.journal, identity)):
            services.progress(
                f"An earlier release started this run. Its {again} scored episodes are run again, "
                "so that one code decides the score."
            )
        (directory.path / RUN_FILE).unlink(missing_ok=True)
        try:
            error = _run(flow, directory, services.ledger)
        except KeyboardInterrupt:
            services.cancel.set()
            services.pool.close()
            with contextlib.suppress(OSError):
                _write_record(flow, directory, services, "cancelled", "Interrupted.")
            raise
        try:
            record = _write_record(flow, directory, services, "completed", error)
            if finish is not None:
                finish(directory.path, services)
            directory.publish()
        except OSError as failure:
            raise InfrastructureError(
                f"The run could not be published: {failure}. Finished work is kept in {directory.path}. "
                "Put that right, and run the same command with --resume."
            ) from None
    return record


def _run(flow: Flow, directory: RunDirectory, ledger: Ledger) -> str | None:
    """Why it failed."""
    try:
        with ledger.kept_in(directory.journal):
            flow.run(directory)
    except Exception as error:  # noqa: BLE001 - The run is published as failed; nothing becomes a score.
        with contextlib.suppress(OSError):
            directory.log(getattr(error, "log", "") + traceback.format_exc())
        return (
            str(error)
            if isinstance(error, InfrastructureError | Refused)
            else f"{type(error).__name__}: {error}"
        )
    return str(ledger.failure) if ledger.failure else None


def _write_record(
    flow: Flow, directory: RunDirectory, services: Services, status: str, error: str | None
) -> RunRecord:
    start, fields = directory.journal.get("run", "start"), flow.summarise(directory)
    fields["error"] = error or fields.get("error")
    cpus = cpu_features() | (
        {"cpu_features": " | ".join(sorted(services.node_cpus))} if services.node_cpus else {}
    )
    record = RunRecord.model_validate(
        {
            **{name: start[name] for name in ("run_id", "kind", "started_at", "specification")},
            "status": "failed" if status == "completed" and fields["error"] else status,
            "finished_at": now(),
            "isolation": services.settings.isolation,
            "versions": {
                "python": platform.python_version(),
                **{name: version(name) for name in ("dimos-policy", "numpy", "scipy")},
            },
            "platform": {"system": platform.system(), "machine": platform.machine(), **cpus},
            "cost": spend(directory),
            "late_files": services.ledger.late_files(),
            **fields,
        }
    )
    directory.write_record(record)
    return record
