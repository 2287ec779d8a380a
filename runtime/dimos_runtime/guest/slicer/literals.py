"""Numbers, strings and bytes as source, exact to the bit."""

import math
import struct
from typing import Any

import numpy as np

from dimos_runtime.guest.slicer.program import Program


def scalar(program: Program, value: Any) -> str | None:
    """The expression for a builtin scalar, or None for anything else."""
    kind = type(value)
    if kind is float:
        text = _float(program, value)
    elif kind is int:
        # Python refuses to convert very long decimal numbers.
        text = repr(value) if value.bit_length() < 2000 else hex(value)
    elif kind is complex:
        text = f"{program.builtin('complex')}({_float(program, value.real)}, {_float(program, value.imag)})"
    elif value is None or kind is bool or kind is str or (kind is bytes and len(value) <= 1024):
        text = repr(value)
    elif value is ...:
        text = "..."
    else:
        return None
    program.spend(len(text))
    return text


def is_constant(value: Any) -> bool:
    """Whether `value` is immutable all the way down, so that a copy is as good as the original."""
    kind = type(value)
    if kind is tuple:
        return all(map(is_constant, value))
    if issubclass(kind, np.number | np.bool_):
        return bool(kind.__module__ == "numpy")
    return value is None or value is ... or kind in (bool, int, float, complex, str, bytes)


def same_constant(first: Any, second: Any) -> bool:
    if type(first) is not type(second) or not is_constant(first) or not is_constant(second):
        return False
    if type(first) is tuple:
        return len(first) == len(second) and all(map(same_constant, first, second))
    if isinstance(first, float | complex | np.number):
        return np.asarray(first).tobytes() == np.asarray(second).tobytes()
    return bool(first == second)


def _float(program: Program, value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    bits = struct.pack(">d", value)
    for word in ("inf", "-inf", "nan", "-nan"):
        if bits == struct.pack(">d", float(word)):
            return f'{program.builtin("float")}("{word}")'
    return f'{program.imported("struct")}.unpack(">d", {bits!r})[0]'
