"""What `app.list_modules()` and its kin return. The fields are those of DimOS's classes of the same names."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ParamInfo:
    name: str
    type_name: str | None
    default: str | None
    kind: str

    def __repr__(self) -> str:
        annotation = "" if self.type_name is None else f": {self.type_name}"
        return self.name + annotation + ("" if self.default is None else f" = {self.default}")


@dataclass(frozen=True)
class RpcInfo:
    name: str
    params: list[ParamInfo]
    return_type: str | None
    module_name: str
    documentation: str | None
    signature: str

    def __repr__(self) -> str:
        result = "" if self.return_type is None else f" -> {self.return_type}"
        return f"<RPC {self.module_name}.{self.name}({', '.join(map(repr, self.params))}){result}>"


@dataclass(frozen=True)
class StreamInfo:
    name: str
    type_name: str
    module_name: str | None
    direction: str
    channel: str | None = None
    """None for a stream that is recorded, and is on no bus."""


@dataclass(frozen=True)
class ModuleInfo:
    """As in DimOS, `inputs`, `outputs` and `skills` are empty: see `rpcs` and `list_streams`."""

    name: str
    rpcs: list[RpcInfo]
    instance_name: str
    class_name: str
    qualified_path: str
    documentation: str | None
    inputs: list[StreamInfo] = field(default_factory=list)
    outputs: list[StreamInfo] = field(default_factory=list)
    skills: list[Any] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Module {self.instance_name} ({self.class_name}), rpcs={len(self.rpcs)}>"


def module_info(name: str, described: dict[str, Any]) -> ModuleInfo:
    rpcs = [_rpc_info(name, *method) for method in sorted(described["methods"].items())]
    names = described["class_name"], described["qualified_path"]
    return ModuleInfo(name, rpcs, name, *names, described["inherited_doc"])


def _rpc_info(module: str, name: str, method: dict[str, Any]) -> RpcInfo:
    seen = method["reflection"]
    params = [ParamInfo(*each) for each in seen["params"]]
    return RpcInfo(name, params, seen["return_type"], module, method["doc"] or None, seen["signature"])
