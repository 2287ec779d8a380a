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
from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.evaluations.cluster import cluster_pool
from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.explore.session import spend
from dimos_policy.jobs.environment import cpu_features, trusted_environment
from dimos_policy.jobs.pool import Pool
from dimos_policy.jobs.worker import LocalWorker
from dimos_policy.progress import Progress
from dimos_policy.store.journal import read_journal
from dimos_policy.store.records import RunRecord
from dimos_policy.store.run_directory import (
    JOURNAL_FILE,
    RUN_FILE,
    RunDirectory,
    now,
    partial_of,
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

    def sandbox(self, private: Iterable[str] = ()) -> Sandbox:
        return Sandbox(self.settings.isolation, tuple(private))


@contextlib.contextmanager
def open_services(
    settings: RunSettings, progress: Progress, secrets: Iterable[str] = ()
) -> Iterator[Services]:
    """`secrets` are the environment variables that workers must not have."""
    Sandbox(settings.isolation).check()
    if settings.ray is None:
        environment = trusted_environment(secrets)
        pool, node_cpus = Pool(lambda: LocalWorker(environment), settings.workers), set[str]()
    else:
        pool, node_cpus = cluster_pool(settings.ray, settings, tuple(secrets))
    with pool:
        services = Services(settings, pool, progress, node_cpus=node_cpus)
        try:
            yield services
        finally:
            services.cancel.set()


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
    _check_resumable(output, identity)
    if (output / RUN_FILE).is_file() and (finished := read_run_record(output)).status == "completed":
        services.progress(f"{output} is already complete, and stays as it is.")
        return finished
    with contextlib.closing(RunDirectory(output)) as directory:
        start = directory.journal.get("run", "start")
        if start is None:
            directory.journal.add(
                "run", "start", {"run_id": uuid.uuid4().hex, "started_at": now(), **identity}
            )
        elif not settings.resume:
            raise Refused(f"{directory.path} holds another run. Name another --output.")
        (directory.path / RUN_FILE).unlink(missing_ok=True)
        try:
            error = _run(flow, directory)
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


def _run(flow: Flow, directory: RunDirectory) -> str | None:
    """Why it failed."""
    try:
        flow.run(directory)
    except Exception as error:  # noqa: BLE001 - The run is published as failed; nothing becomes a score.
        with contextlib.suppress(OSError):
            directory.log(getattr(error, "log", "") + traceback.format_exc())
        return (
            str(error)
            if isinstance(error, InfrastructureError | Refused)
            else f"{type(error).__name__}: {error}"
        )
    return None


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
            **fields,
        }
    )
    directory.write_record(record)
    return record


def _check_resumable(output: Path, identity: dict[str, Any]) -> None:
    for folder in (output, partial_of(output)):
        start = (
            read_journal(folder / JOURNAL_FILE)[0]["run"].get("start")
            if (folder / JOURNAL_FILE).is_file()
            else None
        )
        if start is not None and (
            changes := list(_differences({name: start[name] for name in identity}, identity))
        ):
            raise Refused(
                f"{folder} was started with another specification:\n  " + "\n  ".join(changes[:10]) + "\n"
                "Resume it with the command that started it, or name another --output."
            )


def _differences(then: Any, today: Any, path: str = "") -> Iterator[str]:
    if isinstance(then, dict) and isinstance(today, dict):
        for key in {**then, **today}:
            yield from _differences(then.get(key), today.get(key), f"{path}.{key}" if path else key)
    elif then != today:
        yield f"{path.removeprefix('specification.')} was {then!r:.80}, and is now {today!r:.80}"
