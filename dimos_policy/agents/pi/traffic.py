"""Pi's HTTP exchanges with the provider, put together from what the extension overhears."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from dimos_policy.agents.pi.redaction import Redactor


class Traffic:
    """Headers are never sent here, and an echo of the key is removed from the bodies."""

    def __init__(self, keep: Callable[[Mapping[str, Any]], None] | None, redactor: Redactor) -> None:
        self._keep, self._redactor = keep, redactor
        self._open: dict[int, dict[str, Any]] = {}

    def record(self, event: Mapping[str, Any]) -> None:
        if "request" in event:
            self._open[event["id"]] = {
                "timestamp": datetime.now(UTC).isoformat(),
                "url": event["url"],
                "request": event["request"],
                "status": None,
                "response": [],
            }
        elif exchange := self._open.get(event["id"]):
            exchange["status"] = event.get("status", exchange["status"])
            exchange["response"].append(event.get("text", ""))

    def flush(self) -> None:
        """Hands on every exchange so far, one that was cut short included."""
        exchanges, self._open = self._open, {}
        for exchange in exchanges.values():
            # The key may straddle two chunks, so it is looked for in the whole.
            whole = exchange | {"response": "".join(exchange["response"])}
            if self._keep is not None:
                self._keep(self._redactor.value(whole))
