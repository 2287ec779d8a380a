"""Checking a DimOS blueprint, joining it to the bridge, and starting it."""

import contextlib
import importlib
import multiprocessing
from collections.abc import Iterator, Mapping
from typing import Any

from dimos.core.coordination import python_worker
from dimos.core.coordination.blueprints import Blueprint, autoconnect
from dimos.core.coordination.module_coordinator import ModuleCoordinator
from dimos.core.rpc_client import RPCClient

from dimos_runtime.robots.dimos.bridge import DEPLOYMENT, Camera, Robot

_AGENT_CLASSES = ("McpClient", "VLMAgent", "TypeSafeAgent")
_AGENT_RPCS = {"add_message", "dispatch_continuation"}
"""Those of DimOS's `AgentSpec`."""
# DimOS imports these only when it first needs them, which would be once in every episode.
_LATE_IMPORTS = ("dimos.agents.skill_result", "dimos.visualization.rerun.bridge")


def refuse_agent(name: str, kind: type | None, rpcs: set[str]) -> None:
    names = {name, *(base.__name__ for base in getattr(kind, "__mro__", ()))}
    if rpcs >= _AGENT_RPCS or not names.isdisjoint(_AGENT_CLASSES):
        raise ValueError(
            f"The blueprint is not policy-only: {name} is an agent. A frozen policy is scored with no model "
            f"in the loop. Leave it out, as in blueprint.disabled_modules({name})."
        )


def bridged(blueprint: Any, target: str) -> Any:
    """Raises `ValueError` for a blueprint that cannot be used."""
    if not isinstance(blueprint, Blueprint):
        raise ValueError(
            f"{target} is not a DimOS Blueprint. Name one such as autoconnect(MyModule.blueprint())."
        )
    for atom in blueprint.active_blueprints:
        refuse_agent(atom.module.__name__, atom.module, set(atom.module.rpcs))
        if atom.module not in (Robot, Camera) and module_name(atom).lower() in ("robot", "camera"):
            raise ValueError(
                f"{target} has a module named {module_name(atom)}, as the bridge has. Rename it."
            )
    whole = autoconnect(Robot.blueprint(), Camera.blueprint(), blueprint)
    if [atom.module.deployment for atom in whole.active_blueprints].count(DEPLOYMENT) != 2:
        raise ValueError(f"{target} disables, extends or namespaces Robot or Camera. Leave both as they are.")
    return whole


def module_name(atom: Any) -> str:
    return str(atom.kwargs.get("rpc_name") or atom.instance_name or atom.module.__name__)


def ports(blueprint: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each module's atom and port, and the name under which that port is wired."""
    for atom in blueprint.active_blueprints:
        for port in atom.streams:
            yield atom, port, blueprint.remapping_map.get((atom.name, port.name), port.name)


def heard_bridges(blueprint: Any) -> list[str]:
    """Those of "Robot" and "Camera" to which some module listens."""
    wanted = {wire for _, port, wire in ports(blueprint) if port.direction != "out"}
    bridges = (atom.module for atom, _, wire in ports(blueprint) if wire in wanted)
    return list(dict.fromkeys(kind.__name__ for kind in bridges if kind in (Robot, Camera)))


def preload(blueprint: Any) -> None:
    for module in _LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    with contextlib.suppress(ImportError):
        # Each worker builds its skills' schemas, and the first schema loads much of LangChain.
        importlib.import_module("langchain_core.tools").tool(_specimen).args_schema.model_json_schema()
    for _, port, _ in ports(blueprint):
        getattr(port.type, "lcm_warmup", lambda: None)()


def _specimen(number: int) -> None:
    """A skill."""


def launch(blueprint: Any, local: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The coordinator, and the bridge's modules by name. `local` holds the stock modules behind those.

    The coordinator's own RPC service is never started, so nothing on the bus can load or unload a module.
    """
    bridges: dict[str, Any] = {}

    class Beside:
        """Deploys a module in this process."""

        def deploy_parallel(self, specs: list[Any]) -> list[Any]:
            for kind, config, keywords in specs:
                bridges[kind.__name__] = kind(g=config, **keywords)
                bridges[kind.__name__].local = local[kind.__name__]
            return [RPCClient.remote(kind) for kind, _, _ in specs]

        def start(self) -> None: ...

        def stop(self) -> None: ...

    class Coordinator(ModuleCoordinator):  # type: ignore[misc]
        def deploy_parallel(self, specs: list[Any]) -> None:
            # Every worker is forked before the bridge joins the bus: Zenoh does not survive a fork.
            super().deploy_parallel([spec for spec in specs if spec[0].deployment != DEPLOYMENT])
            self._managers[DEPLOYMENT] = Beside()
            super().deploy_parallel([spec for spec in specs if spec[0].deployment == DEPLOYMENT])

    # A worker forked from the warm template has its imports. One from DimOS's fork server would pay seconds.
    python_worker._forkserver_ctx = multiprocessing.get_context("fork")
    return Coordinator.build(blueprint), bridges
