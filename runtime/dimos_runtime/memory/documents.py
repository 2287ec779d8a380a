"""JSON documents, as DimOS's `json` codec stores them."""

import json
import re
from typing import Any

import numpy as np

_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|Infinity')
# DimOS refuses the words NaN and Infinity. A number too large for a double reads back as infinite.
_STRICT_SPELLING = {"NaN": "null", "Infinity": "1e999"}


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype not in (np.longdouble, np.clongdouble):
        return value.tolist()
    raise TypeError(
        f"A {type(value).__name__} cannot be recorded as JSON. "
        "Use dicts, lists, strings, numbers, None and numpy arrays."
    )


_encode = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


def to_json(value: object) -> str:
    """Strict JSON. Arrays become lists, and NaN becomes null."""
    text = _encode(value)
    if "NaN" in text or "Infinity" in text:
        return _STRING_OR_CONSTANT.sub(lambda found: _STRICT_SPELLING.get(found[0], found[0]), text)
    return text


class _Document:
    """DimOS returns a `String` whose `data` is the text. Ours is the parsed value, and has `data` too."""

    data: str


class JsonObject(_Document, dict[str, Any]): ...


class JsonArray(_Document, list[Any]): ...


class JsonString(_Document, str): ...


class JsonInteger(_Document, int): ...


class JsonFloat(_Document, float): ...


_DOCUMENTS: dict[type, Any] = {
    dict: JsonObject,
    list: JsonArray,
    str: JsonString,
    int: JsonInteger,
    float: JsonFloat,
}


def from_json(text: str) -> Any:
    value = json.loads(text)
    if kind := _DOCUMENTS.get(type(value)):
        value = kind(value)
        value.data = text
    return value
