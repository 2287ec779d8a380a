"""Tags, stored as JSON text or as SQLite's JSONB, which SQLite itself reads only since 3.45."""

import json
from functools import lru_cache
from typing import Any

_NULL, _TRUE, _FALSE, _INT, _INT5, _FLOAT, _FLOAT5 = range(7)
_TEXT, _TEXTJ, _TEXT5, _TEXTRAW, _ARRAY, _OBJECT = range(7, 13)
_CONSTANTS = {_NULL: None, _TRUE: True, _FALSE: False}
_SHORT_TEXT, _SHORT_INT = (
    [1 + (first >> 4) if first & 15 == kind and first >> 4 <= 11 else 0 for first in range(256)]
    for kind in (_TEXT, _INT)
)
"""By an element's first byte: its whole length, if it is of that kind and the byte holds its size."""


def parse_tags(stored: str | bytes | None) -> dict[str, Any]:
    """Raises ValueError if they are damaged."""
    if not stored:
        return {}
    try:
        if isinstance(stored, bytes):
            tags, end = _element(stored, 0)
            if end != len(stored):
                raise ValueError("their length is wrong")
        else:
            tags = json.loads(stored)
    except (IndexError, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if not isinstance(tags, dict):
        raise ValueError("they are not a JSON object")
    return tags


def _element(blob: bytes, at: int) -> tuple[Any, int]:
    """The JSONB element that starts at `at`, and where it ends."""
    size, kind = blob[at] >> 4, blob[at] & 15
    at += 1
    if size > 11:
        width = 1 << (size - 12)
        size = int.from_bytes(blob[at : at + width], "big")
        at += width
    end = at + size
    if kind == _OBJECT:
        members: dict[str, Any] = {}
        while at < end:
            # Most keys and values are short, plain text or integers. A call for each doubles the time.
            if size := _SHORT_TEXT[blob[at]]:
                key, at = blob[at + 1 : at + size].decode(), at + size
            else:
                key, at = _element(blob, at)
            if size := _SHORT_TEXT[blob[at]]:
                members[key], at = blob[at + 1 : at + size].decode(), at + size
            elif size := _SHORT_INT[blob[at]]:
                members[key], at = int(blob[at + 1 : at + size]), at + size
            else:
                members[key], at = _element(blob, at)
        return members, end
    if kind in (_TEXT, _TEXTRAW):
        return blob[at:end].decode(), end
    if kind in (_INT, _INT5):
        return int(blob[at:end], 0), end
    if kind in (_FLOAT, _FLOAT5):
        return float(blob[at:end]), end
    if kind == _ARRAY:
        items = []
        while at < end:
            item, at = _element(blob, at)
            items.append(item)
        return items, end
    if kind in (_TEXTJ, _TEXT5):
        return json.loads(b'"' + blob[at:end] + b'"', strict=False), end
    if kind in _CONSTANTS:
        return _CONSTANTS[kind], end
    raise ValueError(f"{kind} is no JSONB type")


@lru_cache(maxsize=256)
def extract_tag(stored: str | bytes | None, path: str) -> str | float | None:
    """SQLite's `json_extract` for a path `$.key`."""
    value = parse_tags(stored).get(path[2:])
    if isinstance(value, dict | list):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value)
    return value
