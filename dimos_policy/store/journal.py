"""An append-only record of finished work. A run's totals derive from it."""

import json
import os
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

from dimos_policy.errors import Refused
from dimos_policy.store.files import check_version, sync_folder

_VERSION = "1.0"

Entries = dict[str, dict[str, Any]]
"""By kind, then by key. A later entry replaces an earlier one of the same kind and key."""


def read_journal(path: Path) -> tuple[Entries, int]:
    """The entries, and how many bytes hold them. A torn last row is left out."""
    entries: Entries = defaultdict(dict)
    size = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                row = json.loads(line if line.endswith(b"\n") else b"")
                if number == 1:
                    check_version(path, row, _VERSION)
                else:
                    entries[row["kind"]][row["key"]] = row["data"]
            except (ValueError, KeyError, TypeError, RecursionError):
                if file.read(1):
                    raise Refused(
                        f"{path}: line {number} is damaged. Restore the file from a copy."
                    ) from None
                break
            size += len(line)
    return entries, size


class Journal:
    """An entry is on disk when `add` returns. Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        self._lock = threading.Lock()
        self._entries, self._size = read_journal(path)
        self._file.truncate(self._size)
        if self._size == 0:
            self._append({"schema_version": _VERSION})
            sync_folder(path.parent)

    def add(self, kind: str, key: str, data: Any) -> None:
        with self._lock:
            self._append({"kind": kind, "key": key, "data": data})
            self._entries[kind][key] = data

    def get(self, kind: str, key: str) -> Any:
        """None if there is no such entry."""
        with self._lock:
            return self._entries[kind].get(key)

    def all(self, kind: str, prefix: str = "") -> dict[str, Any]:
        with self._lock:
            return {key: data for key, data in self._entries[kind].items() if key.startswith(prefix)}

    def close(self) -> None:
        self._file.close()

    def _append(self, row: dict[str, Any]) -> None:
        line = json.dumps(row, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
            os.fsync(self._file.fileno())
        except BaseException:
            # Half a row, from a full disk or an interrupt, must not end up in the middle of the file.
            self._file.truncate(self._size)
            raise
        self._size += len(line)
