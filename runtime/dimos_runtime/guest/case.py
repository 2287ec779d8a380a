"""The names that a case's REPL predefines: `memory` for a recording, and `app` for a live robot."""

from typing import Any

from dimos_runtime.client.app import Dimos
from dimos_runtime.client.connection import Connection
from dimos_runtime.guest import results
from dimos_runtime.guest.host import Host
from dimos_runtime.memory.runtime_map import MappedMemory
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.codec import encode
from dimos_runtime.wire.errors import unpack_error


class _Relayed(Connection):
    """Calls go through the host, which keeps the robot's one link when a kernel is replaced."""

    def __init__(self, host: Channel, api: dict[str, Any], memory_path: str) -> None:
        self._given, self._host = api, Host(host)
        super().__init__(host, memory_path)

    def request(self, verb: str, *arguments: object) -> Any:
        if verb == "describe":
            return self._given
        error, result = self._host.ask(encode([verb, *arguments]))
        if error is not None:
            raise unpack_error(*error)
        return result


def make_globals(host: Channel, arguments: dict[str, Any]) -> dict[str, Any]:
    names: dict[str, Any] = dict(arguments["names"])
    if arguments["api"] is not None:
        connection = _Relayed(host, arguments["api"], arguments["memory"])
        results.export(connection.records)
        names |= {**results.exported(connection.api["records"]), "app": Dimos(connection)}
    elif arguments["memory"] is not None:
        names["memory"] = MappedMemory(arguments["memory"])
    return names
