"""The blueprint's process when a free-form evaluation runs DimOS itself: a client on that evaluation's bus."""

import contextlib
import signal
from collections.abc import Callable, Mapping
from typing import Any

from dimos.core.coordination.coordinator_rpc import CoordinatorRPC
from dimos.core.global_config import global_config

from dimos_runtime.blueprint.ending import Ending
from dimos_runtime.blueprint.module import Module
from dimos_runtime.blueprint.recorder import Recorder
from dimos_runtime.blueprint.remote_world import RemoteWorld
from dimos_runtime.blueprint.role import BlueprintRole
from dimos_runtime.process.loading import load
from dimos_runtime.robots.dimos.calls import Calls
from dimos_runtime.robots.dimos.description import DimosDescription
from dimos_runtime.robots.dimos.launch import refuse_agent
from dimos_runtime.robots.dimos.lockstep import SharedWorld
from dimos_runtime.robots.dimos.streams import Streams, port_of
from dimos_runtime.wire.clock import awake

_CONNECT_SECONDS = 10.0


class AttachedRole(BlueprintRole):
    """`settings` are those of DimOS's global configuration that choose the bus."""

    _description: DimosDescription

    def __init__(self, settings: dict[str, Any], timeout_s: float) -> None:
        global_config.update(**settings)
        self._timeout_s = timeout_s
        self._description = DimosDescription()
        self._api = self._description.data
        self._api |= {"modules": {}, "streams": []}

    def _start(
        self, world: RemoteWorld, recorder: Recorder, beat: Callable[[], None], arguments: dict[str, Any]
    ) -> tuple[SharedWorld, Mapping[str, Module]]:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPROF, signal.SIGALRM])
        try:
            coordinator = CoordinatorRPC.connect(timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise SystemExit(
                "The evaluation runs DimOS, but no coordinator answers. Call start_rpc_service() on it first."
            ) from None
        shared = SharedWorld(world, free_running=True)
        calls = Calls(shared, self._description, beat, arguments)
        modules = {}
        for each in coordinator.call("list_modules"):
            name, kind = each.rpc_name or each.class_name, _find_class(each.qualified_path)
            refuse_agent(each.class_name, kind, set(each.rpc_names))
            self._description.add_module(name, kind, each.rpc_names)
            modules[name] = calls.proxy(name, kind)
        descriptors = coordinator.call("list_streams")
        self._description.set_ports([port_of(each) for each in descriptors])
        for each in descriptors:
            self._description.add_stream(each.name, None)
        # The evaluation's world runs on the wall clock, so that is what limits the policy.
        signal.signal(signal.SIGALRM, self._on_timeout)
        self._deadline = awake() + self._timeout_s
        signal.setitimer(signal.ITIMER_REAL, self._timeout_s)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF, signal.SIGALRM])
        return shared, {**modules, "": Streams(descriptors, shared, calls, self._description)}

    def _stop(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _on_timeout(self, *_: object) -> None:
        if (left := self._deadline - awake()) <= 0:
            raise Ending("timed_out", f"The policy took more than its {self._timeout_s:g} s.")
        signal.setitimer(signal.ITIMER_REAL, left)  # The system's timer ran on during a suspension.


def _find_class(path: str) -> type | None:
    with contextlib.suppress(ImportError, AttributeError):
        kind: type = load(":".join(path.rsplit(".", 1)))
        return kind
    return None
