"""An append-only record of finished work. A run's totals derive from it."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dimos_policy.store.files import check_version, damaged_line, read_lines, sync_folder

_VERSION = "1.1"
_MAX_ENTRY_BYTES = 256 << 20
"""An agent's step holds its images."""


def read_journal(path: Path) -> tuple[dict[str, dict[str, Any]], int]:
    """The entries by kind and key, and how many bytes hold them."""
    entries: dict[str, dict[str, Any]] = defaultdict(dict)
    size = 0
    for row, start, length in _rows(path):
        if start:
            entries[row["kind"]][row["key"]] = row["data"]
        size = start + length
    return entries, size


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


class Journal:
    """An entry is on disk when `add` returns, and replaces any of the same kind and key. Thread-safe.

    Only each entry's place in the file is kept in memory.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._lock = threading.Lock()
        self._places: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
        self._size = 0
        for row, start, length in _rows(path):
            if start:
                self._places[row["kind"]][row["key"]] = (start, length)
            self._size = start + length
        self._file = path.open("a+b", buffering=0)
        self._file.truncate(self._size)
        if self._size == 0:
            self._append({"schema_version": _VERSION})
            sync_folder(path.parent)

    def add(self, kind: str, key: str, data: Any) -> None:
        with self._lock:
            self._places[kind][key] = self._append({"kind": kind, "key": key, "data": data})

    def get(self, kind: str, key: str) -> Any:
        """None if there is no such entry."""
        with self._lock:
            place = self._places[kind].get(key)
            return None if place is None else self._read(*place)

    def all(self, kind: str, prefix: str = "") -> dict[str, Any]:
        with self._lock:
            return {
                key: self._read(*place) for key, place in self._places[kind].items() if key.startswith(prefix)
            }

    def close(self) -> None:
        self._file.close()

    def _read(self, start: int, length: int) -> Any:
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
