"""What `app.list_modules()` and its kin return."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ParamInfo:
    name: str
    type_name: str
    default: str | None


@dataclass(frozen=True)
class RpcInfo:
    name: str
    module_name: str
    params: tuple[ParamInfo, ...]
    return_type: str
    documentation: str


@dataclass(frozen=True)
class StreamInfo:
    name: str


@dataclass(frozen=True)
class ModuleInfo:
    name: str
    instance_name: str
    class_name: str
    documentation: str
    rpcs: tuple[RpcInfo, ...]


def module_info(name: str, described: dict[str, Any]) -> ModuleInfo:
    rpcs = tuple(
        RpcInfo(
            method_name,
            name,
            tuple(ParamInfo(each["name"], each["type"], each["default"]) for each in method["parameters"]),
            method["returns"],
            method["doc"],
        )
        for method_name, method in described["methods"].items()
    )
    return ModuleInfo(name, name, name, described["doc"], rpcs)
