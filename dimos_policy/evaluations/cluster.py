"""`--ray`: a pool whose workers are on a cluster, once every node has been found fit."""

import importlib.util
from collections.abc import Sequence

from dimos_policy.episode.courier import Courier
from dimos_policy.errors import Refused
from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.jobs.ledger import HeldWorker, Ledger
from dimos_policy.jobs.pool import Pool


def cluster_pool(
    address: str, settings: RunSettings, secrets: Sequence[str], ledger: Ledger
) -> tuple[Pool, set[str]]:
    """The pool, and the CPU features of its nodes. That set grows as nodes join."""
    if importlib.util.find_spec("ray") is None:
        raise Refused("--ray needs Ray. Install it, here and on every node: pip install 'dimos-policy[ray]'")
    from dimos_policy.jobs.ray_cluster import RayPool, connect, on_every_node

    courier = Courier(settings.isolation, secrets)
    connect(address)
    courier.cpus.update(result.row for result in on_every_node(courier.check))
    return RayPool(
        settings.workers, secrets, lambda worker: HeldWorker(courier.serve(worker), ledger)
    ), courier.cpus
