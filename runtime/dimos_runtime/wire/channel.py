"""Whole messages over a stream socket, with a size cap and deadlines."""

import select
import socket
from collections.abc import Callable
from typing import Any

from dimos_runtime.wire.clock import awake
from dimos_runtime.wire.codec import RecordTypes, decode, encode
from dimos_runtime.wire.errors import Closed, Malformed

MAX_MESSAGE_BYTES = 256 << 20
MAX_CALL_BYTES = 8 << 20
"""Of one call from a policy."""
_SLICE_S = 1.0


class Channel:
    """A timeout covers the whole message, so half of one cannot hold the reader. It raises `TimeoutError`.

    Timeouts are on the `awake` clock, so a process that must keep to one thread gives none.
    """

    def __init__(
        self,
        connection: socket.socket | int,
        max_bytes: int = MAX_MESSAGE_BYTES,
        records: RecordTypes | None = None,
    ) -> None:
        self.socket = socket.socket(fileno=connection) if isinstance(connection, int) else connection
        self.records = records
        self.while_waiting: Callable[[], None] = lambda: None
        """Called about once a second for as long as a message is held up."""
        self._max_bytes = max_bytes
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self.socket, select.POLLIN)
        self._writable.register(self.socket, select.POLLOUT)

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def ready(self, timeout: float) -> bool:
        """Whether a message has begun to arrive, or the other end has gone."""
        return bool(self._readable.poll(timeout * 1000))

    def send(self, message: object, timeout: float | None = None) -> None:
        self.send_encoded(encode(message), timeout)

    def send_encoded(self, body: bytes, timeout: float | None = None) -> None:
        deadline = _deadline(timeout)
        rest = memoryview(len(body).to_bytes(4, "big") + body)
        while rest:
            try:
                rest = rest[self.socket.send(rest, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                self._wait(self._writable, deadline)
            except OSError as error:
                raise Closed(str(error)) from None

    def receive(self, timeout: float | None = None) -> Any:
        deadline = _deadline(timeout)
        self._wait(self._readable, deadline)
        size = int.from_bytes(self._read(4, deadline), "big")
        if size > self._max_bytes:
            raise Malformed(f"a message of {size:,} bytes; the limit is {self._max_bytes:,}")
        return decode(self._read(size, deadline), self.records)

    def _wait(self, poller: "select.poll", deadline: float | None) -> None:
        while True:
            left = _SLICE_S if deadline is None else deadline - awake()
            if poller.poll(max(0.0, min(left, _SLICE_S)) * 1000):
                return
            if left <= 0:
                raise TimeoutError("no answer in time")
            self.while_waiting()

    def _read(self, size: int, deadline: float | None) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            try:
                count = self.socket.recv_into(rest, 0, socket.MSG_DONTWAIT)
            except BlockingIOError:
                self._wait(self._readable, deadline)
                continue
            except OSError as error:
                raise Closed(str(error)) from None
            if count == 0:
                raise Closed("the connection ended")
            rest = rest[count:]
        return data


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else awake() + timeout
