"""The `app` that a policy is given. Its values and error types follow DimOS's `Dimos`."""

import types
from collections.abc import Mapping
from typing import Any

from dimos_runtime.client.connection import Connection
from dimos_runtime.client.info import ModuleInfo, RpcInfo, StreamInfo, module_info
from dimos_runtime.memory.messages import MESSAGE_TYPES
from dimos_runtime.memory.reader import Memory, open_memory

_LIFECYCLE = ("run", "restart", "unload", "stop", "connect")


class _Method:
    def __init__(self, connection: Connection, module: str, name: str) -> None:
        self._connection = connection
        self.remote_name = module
        self.rpc_name = self.__name__ = name
        self.__doc__ = connection.api["modules"][module]["methods"][name]["doc"] or None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._connection.request("call", self.remote_name, self.rpc_name, list(arguments), keywords)


class _Methods:
    def __init__(self, name: str, methods: Mapping[str, _Method], refusals: Mapping[str, str]) -> None:
        self._name, self._names, self._refusals = name, list(methods), refusals
        vars(self).update(methods)

    def _offered(self) -> str:
        return ", ".join(self._names) or "nothing"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        unknown = f"app.{self._name} has no {name!r}. It offers: {self._offered()}."
        raise AttributeError(self._refusals.get(name, unknown))

    def __dir__(self) -> list[str]:
        return [*self._names, *self._refusals]

    def __repr__(self) -> str:
        return f"<app.{self._name}: {self._offered()}>"


class _Module(_Methods):
    @property
    def remote_name(self) -> str:
        return self._name


class Dimos:
    """The `app` of `policy(app)`: a running blueprint. `dimos-policy api` prints all that it offers, with types.

    Its modules are attributes, as in `app.Robot.sense()`, and every skill is also under `app.skills`.
    """

    is_running = True

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._modules: dict[str, _Module] = {}
        skills: dict[str, list[_Method]] = {}
        for module, described in connection.api["modules"].items():
            methods = {name: _Method(connection, module, name) for name in described["methods"]}
            self._modules[module] = _Module(module, methods, {})
            for name, method in methods.items():
                if described["methods"][name]["offer"] == "skill":
                    skills.setdefault(name, []).append(method)
        ambiguous = {
            name: f"{' and '.join(each.remote_name for each in owners)} each have a skill {name!r}. Name the module."
            for name, owners in skills.items()
            if len(owners) > 1
        }
        unique = {name: owners[0] for name, owners in skills.items() if name not in ambiguous}
        self.skills: Any = _Methods("skills", unique, ambiguous)
        vars(self).update({name: each for name, each in self._modules.items() if not hasattr(Dimos, name)})
        if connection.api.get("messages"):
            names = [*MESSAGE_TYPES, *connection.api["records"]]
            self.messages = types.SimpleNamespace(**{name: connection.records.get(name) for name in names})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _LIFECYCLE:
            raise AttributeError(
                f"app.{name} is not offered: a policy cannot start or stop any part of the robot."
            )
        try:
            return self.get_module(name)
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __repr__(self) -> str:
        return f"<Dimos: {', '.join(self._modules)}>"

    def get_module(self, name: str) -> Any:
        """A module by its `name`, or by its class's if it is the only one. Otherwise `KeyError` or `ValueError`."""
        if name in self._modules:
            return self._modules[name]
        described = self._connection.api["modules"]
        matches = [each for each, module in described.items() if module["class_name"] == name]
        if len(matches) > 1:
            raise ValueError(f"Several modules are a {name}. Name one: {', '.join(matches)}.")
        if not matches:
            raise KeyError(f"No module named {name!r}. Modules: {', '.join(self._modules)}.")
        return self._modules[matches[0]]

    def list_modules(self) -> list[ModuleInfo]:
        """Each module's name, class and methods."""
        return [module_info(*module) for module in self._connection.api["modules"].items()]

    def list_rpcs(self, module: Any = None) -> list[RpcInfo]:
        """The methods of `module`, given as itself or by name. By default, those of every module."""
        modules = self.list_modules() if module is None else [self._module_info(module)]
        return [rpc for each in modules for rpc in each.rpcs]

    def list_streams(self, module: Any = None) -> list[StreamInfo]:
        """The ports of `module`, given as itself or by name. By default, those of every module."""
        name = None if module is None else self._module_info(module).name
        ports = self._connection.api["ports"]
        return [StreamInfo(**port) for port in ports if name in (None, port["module_name"])]

    def describe(self, target: Any) -> ModuleInfo | RpcInfo:
        """What is known of `target`: a module or a method, given as itself or by a name such as "Robot.step"."""
        if isinstance(target, ModuleInfo | RpcInfo):
            return target
        if isinstance(target, _Method):
            target = f"{target.remote_name}.{target.rpc_name}"
        if not isinstance(target, str) or any(target in (m.name, m.class_name) for m in self.list_modules()):
            return self._module_info(target)
        module, _, name = target.rpartition(".")
        rpcs = self.list_rpcs(module or None)
        matches = [rpc for rpc in rpcs if rpc.name == name]
        if matches and module:
            return matches[0]
        choices = [f"{rpc.module_name}.{rpc.name}" for rpc in matches or rpcs]
        if matches:
            raise ValueError(f"Name the module too: {' or '.join(choices)}.")
        raise KeyError(f"No module or method named {target!r}. Choose from: {', '.join(choices)}.")

    def _module_info(self, module: Any) -> ModuleInfo:
        name = (self.get_module(module) if isinstance(module, str) else module).remote_name
        return module_info(name, self._connection.api["modules"][name])

    def peek_stream(self, name: str, timeout: float = 1.0) -> Any:
        """The latest message of the stream `name`, or None. Images show the first camera's current view.

        A stream of a DimOS blueprint that has had no message yet is waited for, for `timeout` seconds.
        """
        streams = self._connection.api["streams"]
        if name not in streams:
            raise LookupError(f"No stream named {name!r}. Streams: {', '.join(streams)}.")
        if name in self._connection.api.get("bus_streams", ()):
            return self._connection.request("call", "", "peek", [name, timeout], {})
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
