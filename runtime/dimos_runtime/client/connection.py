"""A client's one link: calls to the blueprint."""

import threading
from pathlib import Path
from typing import Any

from dimos_runtime.client.records import Records
from dimos_runtime.wire.channel import MAX_CALL_BYTES, Channel
from dimos_runtime.wire.codec import encode
from dimos_runtime.wire.errors import unpack_error


class Connection:
    """Safe to share between threads: calls take turns."""

    def __init__(self, channel: Channel, memory_path: str | Path, timeout: float | None = None) -> None:
        self.memory_path = Path(memory_path)
        self.tick = 0
        self._channel = channel
        self._timeout = timeout
        self._turn = threading.Lock()
        self.api: dict[str, Any] = self.request("describe")
        self.records = Records(self.api)
        channel.records = self.records.get

    def request(self, verb: str, *arguments: object) -> Any:
        message = encode([verb, *arguments])
        if len(message) > MAX_CALL_BYTES:
            raise ValueError(
                f"This call's arguments take {len(message):,} bytes; the limit is {MAX_CALL_BYTES:,}."
            )
        with self._turn:
            self._channel.send_encoded(message, self._timeout)
            self.tick, error, value = self._channel.receive(self._timeout)
        if error is not None:
            raise unpack_error(*error)
        return value

    def leave(self, error: str | None) -> None:
        """Report that the policy returned or raised, and wait to be stopped."""
        self.request("leave", error)
