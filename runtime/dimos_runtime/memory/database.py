"""Consistent reads of a SQLite file that may be growing, with no file changed or created."""

import os
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from dimos_runtime.memory.errors import UnreadableMemory
from dimos_runtime.memory.schema import AT_REST, FLAG_OFFSET, FORMAT_VERSION, IN_FLUX
from dimos_runtime.memory.tags import extract_tag

Row = tuple[Any, ...]
T = TypeVar("T")

PATIENCE_SECONDS = 2.0
"""How long a read waits for a writer to finish its batch."""

_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_LOGGED = ("write-ahead log",)
"""The state of a file whose latest rows are in its log. SQLite keeps such reads consistent itself."""


class Database:
    """Each read is one whole statement, and no cursor outlives it, so a writer may append between reads.

    SQLite creates `-wal` and `-shm` files even for a read-only connection, unless the file is declared
    immutable. So it is, and a read counts only if the file was the same before and after it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._real = os.path.realpath(path)
        try:
            mode = os.stat(self._real).st_mode
        except FileNotFoundError:
            raise FileNotFoundError(f"{self.path} does not exist. Give the path of a Memory2 file.") from None
        if not stat.S_ISREG(mode):
            raise UnreadableMemory(f"{self.path} is not a file. Give the path of a Memory2 file.")
        self._file = open(self._real, "rb", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._connected_state: Row | None = None
        # Agents rarely close what they open.
        weakref.finalize(self, self._file.close)

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self.read(sql, parameters, list)

    def read(self, sql: str, parameters: Sequence[object], collect: Callable[[Iterable[Row]], T]) -> T:
        with self._lock:
            if self._file.closed:
                raise ValueError(f"{self.path} is closed. Read `.data` before leaving the `with` block.")
            waited = 0.0
            while True:
                began = time.monotonic()
                if (state := self._state()) is not None:
                    try:
                        result = collect(self._connect(state).execute(sql, parameters))
                        if state is _LOGGED or state == self._state():
                            return result
                    except (sqlite3.DatabaseError, UnreadableMemory) as error:
                        self._disconnect()
                        if state == self._state() and not _is_contention(error):
                            if isinstance(error, UnreadableMemory):
                                raise
                            raise UnreadableMemory(
                                f"{self.path} is damaged: {error}. Copy or record it again."
                            ) from error
                if waited > PATIENCE_SECONDS:
                    raise UnreadableMemory(
                        f"{self.path} is in the middle of a write, or its writer died during one. "
                        "Try again when the recording has ended; if it has, record it again."
                    )
                time.sleep(0.002)
                # A suspension counts as one slow try. `awake` would start a thread in a policy's process.
                waited += min(time.monotonic() - began, PATIENCE_SECONDS / 4)

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            self._file.close()

    def _state(self) -> Row | None:
        """What changes whenever the file does, or None during a write."""
        if self._connected_state is _LOGGED:
            return _LOGGED
        header = os.pread(self._file.fileno(), _HEADER_BYTES, 0)
        if header[18:19] == b"\2":
            if _size(self._real + "-wal"):
                return _LOGGED
        elif header[FLAG_OFFSET : FLAG_OFFSET + 4] == IN_FLUX or _size(self._real + "-journal"):
            return None
        status = os.fstat(self._file.fileno())
        return header, status.st_size, status.st_mtime_ns

    def _connect(self, state: Row) -> sqlite3.Connection:
        if self._connection is not None and state == self._connected_state:
            return self._connection
        self._disconnect()
        if state is _LOGGED:
            self._check_log()
            options, text_tags = "readonly_shm=1", False
        else:
            header, size, _ = state
            self._check_header(header, size)
            # DimOS turns a file to WAL mode before it adds to it, so ours has only text tags until then.
            options, text_tags = "immutable=1", header[18] == 1 and header[FLAG_OFFSET:].startswith(AT_REST)
        uri = f"{Path(self._real).as_uri()}?mode=ro&{options}"
        self._connection = connection = sqlite3.connect(uri, uri=True, timeout=0, check_same_thread=False)
        self._connected_state = state
        connection.execute("PRAGMA temp_store = MEMORY")
        if sqlite3.sqlite_version_info < (3, 45) and not text_tags:
            # Under SQLite's own name, a query still finds the indexes that DimOS made on the tags.
            connection.create_function("json_extract", 2, extract_tag, deterministic=True)
        return connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = self._connected_state = None

    def _check_log(self) -> None:
        if not _size(self._real + "-shm"):
            raise UnreadableMemory(
                f"{self.path} has rows in its -wal file, which cannot be read without its -shm file. Copy "
                f"that too, or fold the rows in with: sqlite3 {self.path} 'PRAGMA wal_checkpoint(TRUNCATE)'"
            )

    def _check_header(self, header: bytes, size: int) -> None:
        if not header or not _MAGIC.startswith(header[:16]):
            what = "it is empty" if not header else "it is not a SQLite database"
            if header.startswith(b"version https://git-lfs"):
                what = "it is a Git LFS pointer. Run `git lfs pull`"
            raise UnreadableMemory(f"{self.path} is not a Memory2 file: {what}.")
        page_bytes = int.from_bytes(header[16:18], "big")
        pages = int.from_bytes(header[28:32], "big") if header[24:28] == header[92:96] else 1
        expected = max(pages * (65536 if page_bytes == 1 else page_bytes), 512)
        if size < expected:
            raise UnreadableMemory(
                f"{self.path} is truncated: it has {size:,} of at least {expected:,} bytes. Copy it again."
            )
        version = int.from_bytes(header[60:64], "big")
        if header[FLAG_OFFSET:].startswith(AT_REST) and version > FORMAT_VERSION:
            raise UnreadableMemory(
                f"{self.path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade dimos-policy."
            )


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, PermissionError):
        return 0


def _is_contention(error: Exception) -> bool:
    """Whether a live writer of a write-ahead log caused it."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_READONLY)
