"""Opening a Memory2 file, ours or DimOS's, for reading only."""

import os
from collections.abc import Iterator
from typing import Self

from dimos_runtime.memory.database import Database
from dimos_runtime.memory.errors import UnreadableMemory
from dimos_runtime.memory.stream import Stream
from dimos_runtime.memory.table import Table


def open_memory(path: str | os.PathLike[str]) -> "Memory":
    """Open the Memory2 recording at `path`. No file is changed or created, and nothing in it is executed."""
    return Memory(path)


class Memory:
    """A recording, which `close` or a `with` block closes. If it still grows, a query sees the rows at its start."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._database = Database(path)
        self._tables: dict[str, Table] = {}
        self.path = self._database.path
        registry = "SELECT 1 FROM sqlite_master WHERE name = '_streams' AND type = 'table'"
        try:
            if not self._database.rows(registry):
                raise UnreadableMemory(
                    f"{self.path} is not a Memory2 file: it is a SQLite database with no _streams table."
                )
        except UnreadableMemory:
            self.close()
            raise

    @property
    def streams(self) -> "Streams":
        """`memory.streams.odom`, or `memory.streams["odom"]`."""
        return Streams(self)

    def list_streams(self) -> list[str]:
        """The streams' names, sorted."""
        return sorted(str(name) for (name,) in self._database.rows("SELECT name FROM _streams"))

    def stream(self, name: str, payload_type: type | None = None) -> Stream:
        """The stream `name`, or `KeyError`. `payload_type` is accepted, as in DimOS, but the file decides the type."""
        return Stream(name, self._table(name))

    def summary(self) -> str:
        """One line for each stream: its count, time span, rate and size."""
        lines = []
        for name in self.list_streams():
            try:
                lines.append(self.stream(name).summary())
            except UnreadableMemory as error:
                lines.append(f'Stream("{name}"): {error}')
        return "\n".join(lines)

    def close(self) -> None:
        """Close the file. An observation's `data` is read on first use, so use it before, or `materialize` it."""
        self._database.close()

    stop = close

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            found = self._database.rows("SELECT config FROM _streams WHERE name = ?", [name])
            if not found:
                raise KeyError(f"No stream {name!r}. Available: {self.list_streams()}")
            self._tables[name] = Table(self._database, name, found[0][0])
        return self._tables[name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Memory {self.path}>"


class Streams:
    """A recording's streams, by attribute or by name."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def __getattr__(self, name: str) -> Stream:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __getitem__(self, name: str) -> Stream:
        return self._memory.stream(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._memory.list_streams())

    def __dir__(self) -> list[str]:
        return list(self)

    def items(self) -> list[tuple[str, Stream]]:
        return [(name, self[name]) for name in self]

    def __repr__(self) -> str:
        return f"Streams({list(self)})"
