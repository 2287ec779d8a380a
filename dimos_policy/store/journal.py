"""An append-only record of finished work. A run's totals derive from it."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import UnionType
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

from dimos_policy.errors import Refused
from dimos_policy.store.files import check_version, damaged_line, parse_record, read_lines, sync_folder

_VERSION = "1.1"
_MAX_ENTRY_BYTES = 256 << 20
"""An agent's step holds its images."""


Value = TypeVar("Value")


class Kind(Generic[Value]):
    """A kind of entry, and the type of its value. `entries.py` lists them."""

    def __init__(self, name: str, value: type[Value] | UnionType, key: str = "") -> None:
        """A kind that has only one entry has its `key` here."""
        self.name, self.key, self._type = name, key, value

    @cached_property
    def _adapter(self) -> TypeAdapter[Value]:
        return TypeAdapter(cast(Any, self._type))

    def dump(self, value: Value) -> Any:
        return self._adapter.dump_python(value, mode="json", warnings=False)

    def parse(self, path: Path, data: Any) -> Value:
        """A record that has a version of its own is migrated."""
        if "schema_version" in getattr(self._type, "model_fields", ()) and isinstance(data, dict):
            return cast(Value, parse_record(path, data, cast(type[BaseModel], self._type)))
        try:
            return self._adapter.validate_python(data)
        except ValidationError:
            raise Refused(f"{path} holds a damaged entry. Restore it from a copy.") from None


class Entries:
    """A journal's latest entries. Only their places in the file are kept in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._places: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
        self._size = 0
        for row, start, length in _rows(path):
            if start:
                self._places[row["kind"]][row["key"]] = (start, length)
            self._size = start + length

    def get(self, kind: Kind[Value], key: str = "") -> Value | None:
        """None if there is no such entry."""
        with self._lock:
            place = self._places[kind.name].get(key or kind.key)
            return None if place is None else kind.parse(self.path, self._read(*place))

    def all(self, kind: Kind[Value], prefix: str = "") -> dict[str, Value]:
        """By key, for the keys that start with `prefix`."""
        with self._lock:
            places = [each for each in self._places[kind.name].items() if each[0].startswith(prefix)]
            return {key: kind.parse(self.path, self._read(*place)) for key, place in places}

    def _read(self, start: int, length: int) -> Any:
        with self.path.open("rb", buffering=0) as file:
            return json.loads(os.pread(file.fileno(), length, start))["data"]


def _rows(path: Path) -> Iterator[tuple[Any, int, int]]:
    """Each row, with where it starts and its length. A torn last row is left out."""
    start, lines = 0, read_lines(path, _MAX_ENTRY_BYTES)
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line if line.endswith(b"\n") else b"")
            if number == 1:
                check_version(path, row, _VERSION)
            elif not (isinstance(row["kind"], str) and isinstance(row["key"], str) and "data" in row):
                raise ValueError
        except (ValueError, KeyError, TypeError, RecursionError):
            if next(lines, None):
                raise damaged_line(path, number) from None
            return
        yield row, start, len(line)
        start += len(line)


class Journal(Entries):
    """An entry is on disk when `add` returns, and replaces any of the same kind and key. Thread-safe."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        super().__init__(path)
        self._file = path.open("a+b", buffering=0)
        self._file.truncate(self._size)
        if self._size == 0:
            self._append({"schema_version": _VERSION})
            sync_folder(path.parent)

    def add(self, kind: Kind[Value], key: str, value: Value) -> None:
        with self._lock:
            row = {"kind": kind.name, "key": key, "data": kind.dump(value)}
            self._places[kind.name][key] = self._append(row)

    def close(self) -> None:
        self._file.close()

    def _read(self, start: int, length: int) -> Any:
        """By its descriptor, since a run's folder is renamed."""
        return json.loads(os.pread(self._file.fileno(), length, start))["data"]

    def _append(self, row: dict[str, Any]) -> tuple[int, int]:
        line = json.dumps(row, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        start = self._size
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
            os.fsync(self._file.fileno())
            self._size += len(line)
        except BaseException:
            # Half a row, from a full disk or an interrupt, must not end up in the middle of the file.
            self._size = start
            self._file.truncate(start)
            raise
        return start, len(line)
