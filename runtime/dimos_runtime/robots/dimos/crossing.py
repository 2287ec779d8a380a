"""Values between the bus, which pickles anything, and a policy, with which only data is exchanged."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

import numpy as np

from dimos_runtime.memory.lcm import PAYLOADS, decode_message, encode_message
from dimos_runtime.process.loading import load
from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec

_OURS = {payload: kind for kind, payload in PAYLOADS.items()}
_SCALARS = (type(None), bool, int, float, str, bytes, np.ndarray)


def message_type(kind: object) -> type | None:
    """Our message that stands for a DimOS class, or for the one that it extends."""
    names = (f"{base.__module__}.{base.__name__}" for base in getattr(kind, "__mro__", ()))
    return next((_OURS[name] for name in names if name in _OURS), None)


def to_bus(value: Any) -> Any:
    """Rebuilds a policy's argument part by part. A message goes through its binary form, which checks each field."""
    if type(value) in _SCALARS:
        return value
    if type(value) in PAYLOADS:
        try:
            blob = encode_message(value)
        except (ValueError, AttributeError) as error:
            cause = error.__cause__ or error
            raise TypeError(f"A field of this {type(value).__name__} has the wrong type: {cause}.") from None
        return load(":".join(PAYLOADS[type(value)].rsplit(".", 1))).lcm_decode(blob)
    if type(value) in (list, tuple):
        return type(value)(map(to_bus, value))
    if type(value) is dict:
        return {to_bus(key): to_bus(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **{name: to_bus(item) for name, item in _fields(value).items()})
    raise TypeError(f"A {type(value).__name__} cannot be given to a DimOS module.")


def from_bus(value: Any, records: Mapping[str, type]) -> Any:
    """`records` are the dataclasses that the policy knows. Any other, or a pydantic model, becomes a dict."""
    if isinstance(value, (*_SCALARS, np.generic, enum.Enum, Frame, WorldSpec)):
        return value
    if (kind := message_type(type(value))) is not None:
        return decode_message(value.lcm_encode(), PAYLOADS[kind])
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(from_bus(item, records) for item in value)
    if isinstance(value, Mapping):
        return {from_bus(key, records): from_bus(item, records) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = from_bus(_fields(value), records)
        return _rebuilt(type(value), fields) if records.get(type(value).__name__) is type(value) else fields
    if hasattr(value, "model_dump"):
        return from_bus(dict(value), records)
    raise TypeError(
        f"A {type(value).__name__} cannot cross to a policy. Return numbers, strings, arrays, containers, "
        "dataclasses or common DimOS messages."
    )


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}


def _rebuilt(kind: type, fields: dict[str, Any]) -> object:
    # Its own constructor may insist on DimOS's classes.
    record: object = object.__new__(kind)
    for name, item in fields.items():
        object.__setattr__(record, name, item)
    return record
