"""Removing the key from whatever leaves Pi."""

import json
import re
from typing import Any
from urllib.parse import quote

from dimos_policy.text import storable

REDACTED = "[redacted]"

# A local server takes a stand-in such as "x" or "EMPTY". Removing that everywhere would corrupt code.
SHORTEST_SECRET = 8


class Redactor:
    def __init__(self, key: str) -> None:
        escaped = json.dumps(key)[1:-1]
        spellings = {key, escaped, escaped.replace("/", "\\/"), quote(key, safe="")}
        pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        self._secret = len(key) >= SHORTEST_SECRET
        self._pattern = re.compile(pattern if self._secret else rf"(?<!\w)(?:{pattern})(?!\w)")

    def diagnostic(self, text: str) -> str:
        """An error or a log, less the key, however short that is."""
        return self._pattern.sub(REDACTED, text)

    def value(self, value: Any) -> Any:
        """A JSON value less the key, and less the lone surrogates that no file can hold."""
        if isinstance(value, str):
            text = storable(value)
            return self.diagnostic(text) if self._secret else text
        if isinstance(value, dict):
            return {self.value(name): self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value
