"""What a run works with: its settings, its workers and its progress."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dimos_policy.cluster.pool import cluster_pool
from dimos_policy.episode.runner import EpisodeRunner
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.evaluations.runner.settings import RunSettings
from dimos_policy.jobs.environment import trusted_environment
from dimos_policy.jobs.ledger import HeldWorker, Ledger
from dimos_policy.jobs.pool import Pool
from dimos_policy.jobs.template_cache import release_orphaned_templates
from dimos_policy.jobs.worker import LocalWorker
from dimos_policy.progress import Progress
from dimos_policy.store.run_directory import (
    RunDirectory,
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

    def episodes(self, directory: RunDirectory) -> EpisodeRunner:
        return EpisodeRunner(
            directory, self.pool, self.progress, self.settings.isolation, self.settings.timeout
        )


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
        pool, node_cpus = cluster_pool(
            settings.ray, settings.workers, settings.isolation, tuple(secrets), ledger
        )
    with pool:
        services = Services(settings, pool, progress, node_cpus=node_cpus, ledger=ledger)
        try:
            yield services
        finally:
            services.cancel.set()
            release_orphaned_templates()
