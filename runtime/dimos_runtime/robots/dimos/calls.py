"""A policy's calls, carried onto the bus. However a module behaves, the call cannot outlast its budget."""

import enum
import inspect
import math
import multiprocessing
from collections.abc import Callable, Mapping
from typing import Any

from dimos.core.transport_factory import rpc_backend
from dimos.protocol.rpc.rpc_utils import RemoteError

from dimos_runtime.blueprint.ending import Ending
from dimos_runtime.blueprint.module import Module, rpc, skill
from dimos_runtime.robots.dimos.crossing import from_bus, to_bus
from dimos_runtime.robots.dimos.description import DimosDescription
from dimos_runtime.robots.dimos.lockstep import SharedWorld
from dimos_runtime.robots.dimos.rest import cpu_seconds
from dimos_runtime.wire.clock import awake

_LOOK_SECONDS = 0.1
_NEVER_SECONDS = 1e6


class Calls:
    """`arguments` are the role's. `after` runs when a call has returned, while modules may still step."""

    def __init__(
        self,
        world: SharedWorld,
        description: DimosDescription,
        beat: Callable[[], None],
        arguments: Mapping[str, Any],
    ) -> None:
        self.after: Callable[[], None] = lambda: None
        self._world, self._description, self._beat = world, description, beat
        self._patience = math.inf if arguments["patience"] is None else arguments["patience"]
        self._one_call = arguments["call_timeout"] if arguments["patience"] is None else math.inf
        self._cpu_limit = arguments["cpu_seconds"]
        self._waited = self._computed = 0.0
        self._workers = multiprocessing.active_children()
        # DimOS's own deadline is on the wall clock, and would count the time that the world takes.
        self._rpc = rpc_backend()(default_rpc_timeout=_NEVER_SECONDS)
        self._rpc.start()

    def proxy(self, name: str, kind: type | None) -> Module:
        """A module of ours with the methods that are offered of a DimOS module."""
        described = self._description.data["modules"][name]["methods"]
        methods = {
            method: (skill if each["offer"] == "skill" else rpc)(self._method(name, method, kind))
            for method, each in described.items()
        }
        proxy: Module = type(name, (Module,), methods)()
        return proxy

    def wait(self, done: Callable[[], object], timeout: float = math.inf) -> None:
        """Whatever makes `done` true must also wake the world. Raises `Ending`."""
        world, began = self._world, awake()
        clock, cpu = began - world.busy_seconds, self._cpu()
        self._check_workers()
        while not done() and (left := timeout - (awake() - began)) > 0:
            world.woken.wait(min(left, _LOOK_SECONDS))
            world.woken.clear()
            world.check()
            self._beat()
            self._check_workers()
            now, used = awake() - world.busy_seconds, self._cpu()
            self._waited, clock = self._waited + now - clock, now
            self._computed, cpu = self._computed + used - cpu, used
            # The policy chose the arguments, so neither earns it a retry.
            if self._computed > self._cpu_limit:
                raise Ending(
                    "timed_out", f"The policy's skill calls used more than {self._cpu_limit:g} s of CPU."
                )
            if self._waited > self._patience:
                raise Ending(
                    "timed_out", f"The policy's calls kept the robot waiting for {self._patience:g} s."
                )

    def _check_workers(self) -> None:
        if not all(worker.is_alive() for worker in self._workers):
            raise SystemExit("A worker process of the DimOS blueprint died.")

    def _cpu(self) -> float:
        return sum(cpu_seconds(worker.pid) for worker in self._workers if worker.pid)

    def _method(self, module: str, name: str, kind: type | None) -> Callable[..., Any]:
        function = getattr(kind, name, None)
        signature = inspect.signature(function) if function else None
        hints = self._description.hints(function) if function else {}
        enums = {key: hint for key, hint in hints.items() if isinstance(hint, enum.EnumType)}

        def method(proxy: Module, /, *arguments: Any, **keywords: Any) -> Any:
            arguments, keywords = to_bus(arguments), to_bus(keywords)
            if signature:
                bound = signature.bind(proxy, *arguments, **keywords)
                for key in enums.keys() & bound.arguments.keys():
                    bound.arguments[key] = enums[key](bound.arguments[key])
                arguments, keywords = bound.args[1:], bound.kwargs
            return self._call(f"{module}/{name}", arguments, keywords)

        return method

    def _call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        replies: list[Any] = []

        def receive(reply: Any) -> None:
            replies.append(reply)
            self._world.woken.set()

        with self._world.driving():
            cancel = self._rpc.call_cb(name, (arguments, keywords), receive)
            try:
                self.wait(lambda: replies, self._one_call)
            finally:
                cancel()
            self.after()
        if not replies:
            raise TimeoutError(f"{name} did not return within {self._one_call:g} s.")
        if isinstance(replies[0], RemoteError):
            # Its own text has the traceback, with this machine's paths.
            raise Exception(f"{replies[0].remote_type.rpartition('.')[2]}: {Exception.__str__(replies[0])}")
        if isinstance(replies[0], Exception):
            raise replies[0]
        return from_bus(replies[0], self._description.records)
