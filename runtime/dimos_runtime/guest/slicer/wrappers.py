"""Library callables that hold notebook things: partials, bound methods, caches and properties."""

import builtins
import contextlib
import dis
import functools
import gc
import inspect
import types
from typing import Any

import numpy as np

from dimos_runtime.guest.slicer.cells import nested_code
from dimos_runtime.guest.slicer.functions import set_attribute
from dimos_runtime.guest.slicer.program import is_constant
from dimos_runtime.guest.slicer.refusal import Refusal
from dimos_runtime.guest.slicer.walk import Walk

CACHE = type(functools.cache(abs))
_CONTEXT_MANAGER = contextlib.contextmanager(lambda: iter(())).__code__
_IMPURE = {"random", "time", "datetime", "os", "open", "load"}


def write_wrapper(walk: Walk, value: Any) -> str | None:
    """The expression for one of these callables, or None for anything else."""
    kind = type(value)
    if kind is functools.partial or kind is functools.partialmethod:
        ref = walk.value(walk.call(kind, value.func, *value.args, **value.keywords))
        return _with_attributes(walk, ref, value) if kind is functools.partial else ref
    if kind is staticmethod or kind is classmethod:
        return walk.call(kind, value.__func__)
    if kind is property:
        return walk.call(property, value.fget, value.fset, value.fdel)
    if kind is functools.cached_property:
        ref = walk.value(walk.call(kind, value.func))
        set_attribute(walk, ref, "attrname", value.attrname)
        return ref
    if kind is np.vectorize:
        options = {"otypes": value.otypes, "excluded": value.excluded, "signature": value.signature}
        return walk.value(walk.call(kind, value.pyfunc, **options))
    if kind is types.FunctionType and value.__code__ is _CONTEXT_MANAGER and walk.is_ours(value.__wrapped__):
        return walk.value(walk.call(contextlib.contextmanager, value.__wrapped__))
    if kind is CACHE and walk.is_ours(value.__wrapped__):
        if value.cache_info().currsize and not _refills_the_same(walk, value):
            raise Refusal(
                "has cached results that calling it again may not give",
                f"Call `{value.__name__}.cache_clear()` first, or keep the results in a dict.",
            )
        decorator = walk.call(functools.lru_cache, **value.cache_parameters())
        return _with_attributes(walk, walk.value(f"{decorator}({walk.ref(value.__wrapped__)})"), value)
    if kind is types.MethodType and walk.is_ours(value.__func__):
        owner, function = walk.ref(value.__self__), value.__func__
        found = inspect.getattr_static(value.__self__, function.__name__, None)
        if id(function) in walk.methods and function is (
            found.__func__ if type(found) is classmethod else found
        ):
            return walk.value(f"{owner}.{function.__name__}")
        return walk.value(f"{walk.program.imported('types')}.MethodType({walk.ref(function)}, {owner})")
    return None


def _with_attributes(walk: Walk, ref: str, value: Any) -> str:
    walk.keep(value, ref)
    made = ("cache_parameters", "__wrapped__", *functools.WRAPPER_ASSIGNMENTS) if type(value) is CACHE else ()
    for name, held in vars(value).items():
        if name not in made and name != "__annotations__":
            set_attribute(walk, ref, name, held)
    return ref


def _refills_the_same(walk: Walk, cached: Any) -> bool:
    """A cache cannot be filled from source. Starting empty is the same only if no result is stale."""
    function = cached.__wrapped__
    if type(function) is not types.FunctionType or function.__closure__:
        return False
    for code in nested_code(function.__code__):
        if _IMPURE & set(code.co_names):
            return False
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
                value = walk.namespace.get(instruction.argval, builtins)
                if value is not cached and type(value) not in (types.ModuleType, np.ufunc, type(abs)):
                    return False
    for held in gc.get_referents(cached):
        if type(held) is dict and held is not vars(cached):
            entries = [part for part in (*held, *held.values()) if type(part).__name__ != "_lru_list_elem"]
            if not all(map(is_constant, entries)):
                return False
        elif not (is_constant(held) or callable(held) or type(held) is object or held is vars(cached)):
            return False
    return True
