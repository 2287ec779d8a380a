"""Chooses how each live object is written."""

import dataclasses
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from dimos_runtime.guest.slicer.arrays import pack, write_array, write_dtype, write_scalar
from dimos_runtime.guest.slicer.classes import write_class
from dimos_runtime.guest.slicer.functions import write_function, write_wrapper
from dimos_runtime.guest.slicer.library import check_module, check_use
from dimos_runtime.guest.slicer.objects import write_instance
from dimos_runtime.guest.slicer.program import enclose, is_constant
from dimos_runtime.guest.slicer.refusal import USE_PLAIN_DATA, Cycle, Refusal
from dimos_runtime.guest.slicer.walk import Walk


def write(walk: Walk, value: Any) -> str:
    # `type`, never `isinstance`, which would run a notebook class's `__getattribute__`.
    kind = type(value)
    check_use(value)
    if kind in _DATA:
        return _DATA[kind](walk, value)
    if walk.is_ours(value):
        return write_function(walk, value) if kind is types.FunctionType else write_class(walk, value)
    if walk.is_ours(kind):
        return write_instance(walk, value)
    if issubclass(kind, types.ModuleType):
        return _module(walk, value)
    if issubclass(kind, np.generic):
        return write_scalar(walk, value)
    if issubclass(kind, np.dtype):
        return f"{walk.ref(np)}.dtype({write_dtype(walk, value)})"
    if issubclass(kind, np.random.BitGenerator):
        return _bit_generator(walk, value)
    if text := write_wrapper(walk, value):
        return text
    if value is types.NoneType:
        return walk.call(type, None)
    if found := walk.library.locate(value):
        first, dot, rest = found[1].partition(".")
        return walk.program.imported(found[0], first) + dot + rest
    if kind in (types.MethodType, types.BuiltinMethodType) or kind.__name__ == "method-wrapper":
        return f"{_atom(walk.ref(value.__self__))}.{value.__name__}"
    if kind is types.FunctionType or issubclass(kind, type):
        raise Refusal("was made by a library and cannot be imported", "Create it inside the policy.")
    check_module(kind.__module__)
    return write_instance(walk, value)


def _atom(text: str) -> str:
    return f"({text})" if text[0] in "-0123456789" else text


def _module(walk: Walk, module: types.ModuleType) -> str:
    if sys.modules.get(module.__name__) is not module:
        raise Refusal("is a module that cannot be imported by name", "Paste its code into a cell instead.")
    check_module(module.__name__)
    return walk.program.imported(module.__name__)


def _items(walk: Walk, items: Any) -> list[str]:
    # The commas are paid for first, so that a huge container is refused before it is read.
    walk.program.spend(2 * len(items))
    return [walk.ref(item, f"[{index}]") for index, item in enumerate(items)]


def _fillable(walk: Walk, empty: str, method: str, contents: Callable[[], str]) -> str:
    try:
        return walk.value(contents())
    except Cycle:
        ref = walk.value(empty)
        walk.later(lambda: walk.program.step(f"{ref}.{method}({contents()})"))
        return ref


def _listed(walk: Walk, items: list[Any]) -> str:
    return pack(walk, items) or enclose("[", _items(walk, items), "]")


def _list(walk: Walk, items: list[Any]) -> str:
    return _fillable(walk, "[]", "extend", lambda: _listed(walk, items))


def _tuple(walk: Walk, items: tuple[Any, ...]) -> str:
    if packed := pack(walk, items):
        return walk.value(f"{walk.ref(tuple)}({packed})")
    text = enclose("(", _items(walk, items), ",)" if len(items) == 1 else ")")
    return walk.value(text) if len(text) > 80 or "\0" in text else text


def _dict(walk: Walk, mapping: dict[Any, Any]) -> str:
    def entry(key: Any, item: Any) -> str:
        label = f"[{key!r}]" if type(key) in (str, int) else "[...]"
        return f"{walk.ref(key, 'key')}: {walk.ref(item, label)}"

    def contents() -> str:
        walk.program.spend(4 * len(mapping))
        return enclose("{", [entry(key, item) for key, item in mapping.items()], "}")

    return _fillable(walk, "{}", "update", contents)


def _set(walk: Walk, members: set[Any] | frozenset[Any]) -> str:
    kind, items = type(members), list(members)
    if all(type(item) is int for item in items):
        # Integers hash alike in every process, so their order of iteration can often be kept.
        orders = (sorted(items), items, items[::-1])
        items = next((order for order in orders if list(kind(order)) == items), orders[0])
    else:
        items.sort(key=_sort_key)

    def contents() -> str:
        listed = _listed(walk, items)
        return f"{walk.ref(kind)}({listed if items else ''})"

    if kind is frozenset:
        return walk.value(contents())
    return _fillable(walk, f"{walk.ref(set)}()", "update", contents)


def _sort_key(item: Any) -> str:
    if is_constant(item):
        return repr(item)
    if issubclass(type(item), tuple):
        return str([_sort_key(part) for part in tuple.__iter__(item)])
    if type(item) is types.FunctionType or issubclass(type(item), type):
        return str(item.__qualname__)
    state = object.__getattribute__(item, "__dict__") if type(item).__dictoffset__ else {}
    return type(item).__name__ + str([held for held in state.values() if is_constant(held)])


def _bit_generator(walk: Walk, bits: Any) -> str:
    # The seed sequence decides what `spawn` gives.
    ref = walk.value(walk.call(type(bits), *([bits.seed_seq] if bits.seed_seq else [])))
    walk.program.step(f"{ref}.state = {walk.ref(bits.state)}")
    return ref


def _random_state(walk: Walk, state: np.random.RandomState) -> str:
    if state is getattr(np.random.rand, "__self__", None):
        raise Refusal("is numpy's global generator", "Call `np.random` functions directly.")
    saved: Any = state.get_state(legacy=False)
    ref = walk.value(
        f"{walk.ref(np.random.RandomState)}({walk.call(getattr(np.random, saved['bit_generator']))})"
    )
    walk.program.step(f"{ref}.set_state({walk.ref(saved)})")
    return ref


def _type_variable(walk: Walk, variable: Any) -> str:
    if variable.__module__ != walk.namespace["__name__"] and variable.__module__ != "typing":
        raise Refusal("is a library's type variable", USE_PLAIN_DATA)
    bound = {"bound": variable.__bound__} if issubclass(type(variable.__bound__), type) else {}
    text = walk.call(typing.TypeVar, variable.__name__, *variable.__constraints__, **bound)
    return walk.program.pin(walk.program.add("value", text, variable.__name__))


def _subscripted(walk: Walk, alias: Any) -> str:
    return f"{walk.ref(alias.__origin__)}[{', '.join(map(walk.ref, alias.__args__)) or '()'}]"


_DATA: dict[type, Callable[[Walk, Any], str]] = {
    list: _list,
    tuple: _tuple,
    dict: _dict,
    set: _set,
    frozenset: _set,
    bytes: lambda walk, data: walk.value(
        f"{walk.program.load(np.frombuffer(data, 'u1'), walk.label)}.tobytes()"
    ),
    bytearray: lambda walk, data: walk.value(walk.call(bytearray, bytes(data))),
    range: lambda walk, span: walk.call(range, span.start, span.stop, span.step),
    slice: lambda walk, span: walk.call(slice, span.start, span.stop, span.step),
    re.Pattern: lambda walk, regex: f"{walk.ref(re)}.compile({walk.ref(regex.pattern)}, {regex.flags})",
    np.ndarray: write_array,
    np.random.Generator: lambda walk, rng: walk.value(walk.call(np.random.Generator, rng.bit_generator)),
    np.random.SeedSequence: lambda walk, seeds: walk.value(walk.call(np.random.SeedSequence, **seeds.state)),
    np.random.RandomState: _random_state,
    dataclasses.InitVar: lambda walk, variable: f"{walk.ref(dataclasses.InitVar)}[{walk.ref(variable.type)}]",
    typing.TypeVar: _type_variable,
    types.GenericAlias: _subscripted,
    types.UnionType: lambda walk, union: f"({' | '.join(map(walk.ref, union.__args__))})",
}
