"""The API of DimOS's modules, in the form that the stub and the client take."""

import contextlib
import enum
import inspect
import typing
from collections.abc import Iterable
from typing import Any

from dimos.core.module import Module

from dimos_runtime.blueprint.blueprint import BARE
from dimos_runtime.blueprint.description import Description, describe_module, reflect
from dimos_runtime.blueprint.recorder import STREAMS
from dimos_runtime.memory.messages import MESSAGE_TYPES
from dimos_runtime.robots.dimos.crossing import message_type

LIFECYCLE = frozenset({*Module.rpcs, "on_system_modules"})
"""What a coordinator calls, such as `stop` and `set_transport`. A policy is offered none of it."""


class DimosDescription(Description):
    """Starts as `Robot` and `Camera`. `records` takes every message, though `data` describes only those in use."""

    def __init__(self) -> None:
        super().__init__(BARE)
        self.records |= MESSAGE_TYPES
        self.data |= {"messages": True, "streams": list(STREAMS), "bus_streams": []}

    def add_module(self, name: str, kind: type | None, rpcs: Iterable[str]) -> None:
        """Without its class, only the names of its methods are known."""
        methods = {}
        for method in sorted(set(rpcs) - LIFECYCLE):
            function = getattr(kind, method, _undescribed)
            offer = "skill" if kind is None or hasattr(function, "__skill__") else "rpc"
            described = self.describe_method(function)
            del described["parameters"][:1]
            methods[method] = {"offer": offer, **described, "reflection": reflect(function)}
        self.data["modules"][name] = {**describe_module(kind or type(name, (), {})), "methods": methods}

    def add_stream(self, name: str, kind: type | None) -> None:
        self._annotation(message_type(kind))
        self.data["bus_streams"] = list(dict.fromkeys([*self.data["bus_streams"], name]))
        self.data["streams"] = list(dict.fromkeys([*self.data["streams"], name]))

    def set_ports(self, ports: list[dict[str, Any]]) -> None:
        self.data["ports"] = ports

    def hints(self, owner: Any) -> dict[str, Any]:
        """DimOS's modules often import a type for the type checker alone. That one counts as `Any`."""
        with contextlib.suppress(NameError, TypeError, AttributeError):
            return typing.get_type_hints(owner)
        scope = getattr(inspect.unwrap(owner), "__globals__", None) or vars(inspect.getmodule(owner))
        hints: dict[str, Any] = {}
        for name, annotation in inspect.get_annotations(owner).items():
            with contextlib.suppress(NameError, TypeError, AttributeError):
                hints |= typing.get_type_hints(type("_", (), {"__annotations__": {name: annotation}}), scope)
        return hints

    def _annotation(self, hint: Any) -> str:
        if isinstance(hint, type) and issubclass(hint, enum.Enum):
            plain = all(type(member.value) in (int, str) for member in hint) and len(hint)
            return f"Literal[{', '.join(repr(member.value) for member in hint)}]" if plain else "Any"
        return super()._annotation(message_type(hint) or hint)

    def describe_record(self, kind: type) -> dict[str, Any]:
        described = super().describe_record(kind)
        if kind not in MESSAGE_TYPES.values():
            return described
        members = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
        described["fields"] += [
            {"name": name, "type": self._annotation(self.hints(member.fget).get("return", Any)), "doc": ""}
            for name, member in members.items()
            if isinstance(member, property)
        ]
        methods = {
            name: self.describe_method(each) for name, each in members.items() if inspect.isfunction(each)
        }
        base = self._annotation(kind.__base__) if kind.__base__ is not object else None
        return {**described, "methods": methods, "base": base}


def _undescribed(self: object, *args: Any, **kwargs: Any) -> Any:
    pass
