"""The `app` that a policy is given."""

from collections.abc import Mapping
from typing import Any

from dimos_runtime.client.connection import Connection
from dimos_runtime.client.info import ModuleInfo, RpcInfo, StreamInfo, module_info
from dimos_runtime.memory.reader import Memory, open_memory


class _Method:
    def __init__(self, connection: Connection, module: str, name: str) -> None:
        self._connection = connection
        self._module = module
        self.__name__ = name
        self.__doc__ = connection.api["modules"][module]["methods"][name]["doc"]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._connection.request("call", self._module, self.__name__, list(arguments), keywords)


class _Methods:
    def __init__(self, name: str, methods: Mapping[str, _Method]) -> None:
        self._name = name
        vars(self).update(methods)

    def _offered(self) -> str:
        return ", ".join(name for name in vars(self) if not name.startswith("_")) or "nothing"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"app.{self._name} has no {name!r}. It offers: {self._offered()}.")

    def __repr__(self) -> str:
        return f"<app.{self._name}: {self._offered()}>"


class Dimos:
    """A running blueprint. Its modules are attributes; `dimos-policy api` prints their typed stub."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._modules: dict[str, _Methods] = {}
        skills: dict[str, _Method] = {}
        for module, described in connection.api["modules"].items():
            methods = {name: _Method(connection, module, name) for name in described["methods"]}
            self._modules[module] = _Methods(module, methods)
            skills |= {
                name: methods[name] for name in methods if described["methods"][name]["offer"] == "skill"
            }
        self.skills: Any = _Methods("skills", skills)
        vars(self).update(self._modules)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"No module named {name!r}. Modules: {', '.join(self._modules)}.")

    def __repr__(self) -> str:
        return f"<Dimos: {', '.join(self._modules)}>"

    def get_module(self, name: str) -> Any:
        """A module by name, or `KeyError`."""
        if name not in self._modules:
            raise KeyError(f"No module named {name!r}. Modules: {', '.join(self._modules)}.")
        return self._modules[name]

    def list_modules(self) -> list[ModuleInfo]:
        return [module_info(*module) for module in self._connection.api["modules"].items()]

    def list_rpcs(self, module: Any = None) -> list[RpcInfo]:
        """The methods of one module, or of all."""
        modules = self.list_modules() if module is None else [self._module_info(module)]
        return [rpc for each in modules for rpc in each.rpcs]

    def list_streams(self, module: Any = None) -> list[StreamInfo]:
        """The recorded streams, all of which belong to `Robot`, `Camera` or the blueprint as a whole."""
        if module is not None:
            self._module_info(module)
        return [StreamInfo(name) for name in self._connection.api["streams"]]

    def describe(self, target: Any) -> ModuleInfo | RpcInfo:
        """A module or a method, given as itself or by a name such as "Robot" or "Robot.step"."""
        if isinstance(target, ModuleInfo | RpcInfo):
            return target
        if isinstance(target, _Method):
            target = f"{target._module}.{target.__name__}"
        if not isinstance(target, str) or target in self._modules:
            return self._module_info(target)
        rpcs = {f"{rpc.module_name}.{rpc.name}": rpc for rpc in self.list_rpcs()}
        if target in rpcs:
            return rpcs[target]
        if matches := [name for name, rpc in rpcs.items() if rpc.name == target]:
            raise ValueError(f"Name the module too: {' or '.join(matches)}.")
        raise KeyError(f"No module or method named {target!r}. Choose from: {', '.join(rpcs)}.")

    def _module_info(self, module: Any) -> ModuleInfo:
        name = (self.get_module(module) if isinstance(module, str) else module)._name
        return module_info(name, self._connection.api["modules"][name])

    def peek_stream(self, name: str, timeout: float = 1.0) -> Any:
        """The latest message of a stream, or None. Images show the first camera's current view."""
        streams = self._connection.api["streams"]
        if name not in streams:
            raise LookupError(f"No stream named {name!r}. Streams: {', '.join(streams)}.")
        cameras = self.Robot.spec().cameras if name.endswith("_image") else ()
        if cameras:
            self.Camera.capture(cameras[0])
        with self.memory as memory:
            if name not in memory.list_streams():
                return None
            stream = getattr(memory.streams, name)
            stream = stream.tags(camera=cameras[0]) if cameras else stream
            return stream.order_by("id", desc=True).first().data if stream.exists() else None

    @property
    def memory(self) -> Memory:
        """This episode's recording up to now, read-only."""
        self._connection.request("flush")
        return open_memory(self._connection.memory_path)
