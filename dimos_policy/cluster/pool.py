"""`--ray`: a pool whose workers are on a cluster, once every node has been found fit."""

import importlib.util
from collections.abc import Sequence

from dimos_policy.cluster.transfer import RemoteWorker, Transfer
from dimos_policy.errors import Refused
from dimos_policy.jobs.ledger import HeldWorker, Ledger
from dimos_policy.jobs.pool import Pool
from dimos_policy.store.records import Isolation


def cluster_pool(
    address: str, workers: int | None, isolation: Isolation, secrets: Sequence[str], ledger: Ledger
) -> tuple[Pool, set[str]]:
    """The pool, and the CPU features of its nodes. That set grows as nodes join."""
    if importlib.util.find_spec("ray") is None:
        raise Refused("--ray needs Ray. Install it, here and on every node: pip install 'dimos-policy[ray]'")
    from dimos_policy.cluster.workers import RayPool, connect, on_every_node

    transfer = Transfer(isolation, secrets)
    connect(address)
    transfer.cpus.update(result.value for result in on_every_node(transfer.check))
    pool = RayPool(workers, secrets, lambda worker: HeldWorker(RemoteWorker(worker, transfer), ledger))
    return pool, transfer.cpus
