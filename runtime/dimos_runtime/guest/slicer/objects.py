"""Instances: rebuilt from their state, without calling a constructor that the notebook wrote."""

import abc
import dataclasses
import enum
import io
import types
import typing
from typing import Any

from dimos_runtime.guest.slicer.program import enclose
from dimos_runtime.guest.slicer.refusal import USE_PLAIN_DATA, Refusal
from dimos_runtime.guest.slicer.walk import Walk

_STATELESS_BASES = (object, abc.ABC, typing.Generic, typing.Protocol)
_DESCRIBE_THEMSELVES = (
    *("collections", "datetime", "decimal", "fractions", "operator", "pathlib", "random", "typing"),
    *("types.SimpleNamespace", "types.GenericAlias", "itertools.count", "builtins.bytearray"),
    *("scipy.spatial", "scipy.interpolate", "numpy.polynomial", "numpy.poly1d"),
)
"""Library types whose `__reduce_ex__` gives their whole state as plain values."""


def write_instance(walk: Walk, value: Any) -> str:
    cls = type(value)
    if cls.__name__ == "TrialRun" and not walk.is_ours(cls):
        raise Refusal("is a TrialRun, which exists only in the REPL", USE_PLAIN_DATA)
    if issubclass(cls, enum.Enum):
        state = vars(value)
        name = state.get("_name_")
        if name and name.isidentifier():
            return f"{walk.ref(cls, cls.__name__)}.{name}"
        return walk.call(cls, state["_value_"])
    # A blueprint's result class, whose constructor only sets the fields.
    if cls.__module__ == "dimos_runtime":
        return walk.value(walk.call(cls, **vars(value)))
    path = f"{cls.__module__}.{cls.__name__}."
    is_record = dataclasses.is_dataclass(cls) or issubclass(cls, tuple)
    if walk.is_ours(cls) or cls is object or (path.startswith("dimos_runtime.") and is_record):
        return _from_state(walk, value)
    if path.startswith(tuple(f"{prefix}." for prefix in _DESCRIBE_THEMSELVES)):
        return _from_recipe(walk, value)
    raise _unsupported(cls)


def _unsupported(cls: type) -> Refusal:
    if issubclass(cls, io.IOBase):
        return Refusal("is an open file", USE_PLAIN_DATA)
    if cls is types.GeneratorType:
        return Refusal("is a generator", "Make it a list, or create it inside the policy.")
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    return Refusal(f"is of type {name}, whose state cannot be written as source", USE_PLAIN_DATA)


def _is_foreign(walk: Walk, base: type) -> bool:
    known = walk.is_ours(base) or base in _STATELESS_BASES
    return not (known or f"{base.__module__}.".startswith("dimos_runtime."))


def _from_state(walk: Walk, value: Any) -> str:
    cls = type(value)
    if cls is object:
        return walk.value(walk.call(object))
    base: Any = next((base for base in cls.__mro__ if _is_foreign(walk, base)), object)
    if base not in (object, tuple, list, dict):
        raise _unsupported(base)
    kind = walk.ref(cls, cls.__name__)
    if base is tuple:
        items = tuple(tuple.__iter__(value))
        if "_field_defaults" in vars(cls):
            return walk.value(walk.call(cls, **dict(zip(cls._fields, items, strict=True))))
        ref = walk.value(f"{walk.ref(tuple)}.__new__({kind}, {walk.ref(items)})")
    else:
        ref = walk.program.add("value", f"{walk.ref(base)}.__new__({kind})", cls.__name__.lower())
    walk.keep(value, ref)
    if base is list:
        walk.soon(lambda: f"{walk.ref(list)}.extend({ref}, {walk.ref(list.copy(value))})")
    elif base is dict:
        walk.soon(lambda: f"{walk.ref(dict)}.update({ref}, {walk.ref(dict(dict.items(value)))})")
    for owner in cls.__mro__:
        for name, slot in vars(owner).items():
            if type(slot) is types.MemberDescriptorType:
                _set_slot(walk, ref, value, name, slot)
    if cls.__dictoffset__:
        _set_state(walk, ref, object.__getattribute__(value, "__dict__"))
    return ref


def _set_slot(walk: Walk, ref: str, value: object, name: str, slot: types.MemberDescriptorType) -> None:
    try:
        held = slot.__get__(value)
    except AttributeError:
        return
    walk.soon(lambda: f"{walk.ref(object)}.__setattr__({ref}, {name!r}, {walk.ref(held, name)})")


def _set_state(walk: Walk, ref: str, state: dict[str, Any]) -> None:
    def step() -> str:
        items = [f"{walk.ref(name)}: {walk.ref(item, name)}" for name, item in state.items()]
        return f"{ref}.__dict__.update({enclose('{', items, '}')})"

    if state:
        walk.soon(step)


def _from_recipe(walk: Walk, value: Any) -> str:
    try:
        recipe = value.__reduce_ex__(2)
    except TypeError:
        raise _unsupported(type(value)) from None
    if isinstance(recipe, str):
        raise _unsupported(type(value))
    make, args, *optional = recipe
    state, items, pairs = (*optional, None, None, None)[:3]
    if getattr(make, "__name__", "") == "__newobj__":
        text = f"{walk.ref(args[0])}.__new__({', '.join(map(walk.ref, args))})"
    else:
        text = walk.call(make, *args)
    ref = walk.keep(value, walk.value(text))
    if held := list(items or ()):
        walk.soon(lambda: f"{ref}.extend({walk.ref(held)})")
    if mapping := list(pairs or ()):
        walk.soon(lambda: f"{ref}.update({walk.ref(mapping)})")
    if state is not None and hasattr(value, "__setstate__"):
        walk.soon(lambda: f"{ref}.__setstate__({walk.ref(state)})")
    elif state is not None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        _set_state(walk, ref, attributes)
        for name in slots:
            _set_slot(walk, ref, value, name, getattr(type(value), name))
    return ref
