"""Arrays, and long lists of numbers: small ones as literals, the rest as `.npy` files."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.guest.slicer.program import enclose, scalar
from dimos_runtime.guest.slicer.refusal import MAX_TOTAL_BYTES, USE_LESS, Refusal
from dimos_runtime.guest.slicer.walk import Walk

_LITERAL_SIZE = 64
_LIST_SIZE = 512


def write_array(walk: Walk, array: NDArray[Any]) -> str:
    if array.dtype.hasobject or array.dtype.metadata:
        raise Refusal("is an array of Python objects", "Use a numeric dtype, or a list.")
    owner = _owner(array)
    walk.arrays.setdefault(id(owner), []).append(array)
    # numpy picks its loops, and so its rounding, by strides: a view of a small array stays a view.
    strided = not array.flags.forc and owner.size <= _LITERAL_SIZE and owner.flags.forc
    if owner is not array and (strided or id(owner) in walk.shared):
        ref = walk.value(_view(walk, array, owner))
    else:
        ref = walk.value(_contents(walk, array))
    if not array.flags.writeable:
        walk.later(lambda: walk.program.step(f"{ref}.flags.writeable = False"))
    return ref


def write_scalar(walk: Walk, value: np.generic) -> str:
    if type(value) is np.void:
        raise Refusal("is one record of a structured array", "Keep the array and an index, or a tuple.")
    array = np.asarray(value)
    if _has_literal(array):
        return f"{write_dtype(walk, array.dtype)}({walk.ref(value.item())})"
    if type(value) is np.str_:
        return walk.call(np.str_, str(value))
    return f"{walk.ref(np)}.frombuffer({array.tobytes()!r}, {write_dtype(walk, array.dtype)})[0]"


def write_dtype(walk: Walk, dtype: np.dtype[Any]) -> str:
    if dtype.kind in "biufc" and dtype.isnative:
        return f"{walk.ref(np)}.{'bool_' if dtype.kind == 'b' else dtype.type.__name__}"
    if dtype.names is None and dtype.subdtype is None and dtype.kind != "T":
        return repr(dtype.str)
    if dtype.names and all(field[0] for field in dtype.descr):
        return repr(dtype.descr)
    raise Refusal(f"has the unusual dtype {dtype}", "Use a plain numeric dtype.")


def pack(walk: Walk, items: list[Any] | tuple[Any, ...]) -> str | None:
    """An expression for a list of these items, from a file, if they are many numbers of one type."""
    if not items or id(items) in walk.shared:
        return None
    row = type(items[0])
    nested = row is list or row is tuple
    size = len(items) * (len(items[0]) if nested else 1)
    if size <= _LIST_SIZE:
        return None
    if size > MAX_TOTAL_BYTES // 8:
        raise Refusal("takes the policy past its limit of 32 MiB", USE_LESS)
    if nested and any(type(item) is not row or len(item) != len(items[0]) for item in items):
        return None
    kinds = {type(number) for item in items for number in item} if nested else set(map(type, items))
    kind = kinds.pop()
    from_numpy = not nested and kind in (np.float64, np.float32, np.int64)
    if kinds or not (from_numpy or kind in (float, int, bool)):
        return None
    try:
        array: NDArray[Any] = np.array(items, dtype=kind)
    except OverflowError:
        return None
    text = walk.program.load(array, walk.label)
    if from_numpy:
        return f"[*{text}]"
    if row is list:
        walk.packed_rows[id(items)] = [id(item) for item in items]
    if row is tuple:
        return f"[*{walk.ref(map)}({walk.ref(tuple)}, {text}.tolist())]"
    return f"{text}.tolist()"


def find_shared(walk: Walk) -> set[int]:
    """The arrays and lists that this pass wrote as copies although another value sees their memory."""
    shared = set()
    for owner, views in walk.arrays.items():
        if len(views) > 100 or any(np.may_share_memory(a, b) for a, b in combinations(views, 2)):
            shared.add(owner)
    holders: dict[int, int] = {}
    for holder, rows in walk.packed_rows.items():
        for row in rows:
            if row in holders or row in walk.written:
                shared |= {holder, holders.get(row, holder)}
            holders[row] = holder
    return shared


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    owner, base = array, array.base
    while base is not None:
        if type(base) is np.ndarray:
            owner = base
        base = getattr(base, "base", None)
    return owner


def _view(walk: Walk, array: NDArray[Any], owner: NDArray[Any]) -> str:
    if not owner.flags.forc:
        raise Refusal("shares memory with another array", "Give it its own with `.copy()`.")
    offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    memory = walk.ref(owner) + ("" if owner.flags.c_contiguous else ".T")
    layout = f"buffer={memory}, offset={offset}, strides={array.strides}"
    return f"{walk.ref(np)}.ndarray({array.shape}, {write_dtype(walk, array.dtype)}, {layout})"


def _contents(walk: Walk, array: NDArray[Any]) -> str:
    if array.size > _LITERAL_SIZE or not _has_literal(array):
        return walk.program.load(array, walk.label)
    dtype = write_dtype(walk, array.dtype)
    if not array.size:
        return f"{walk.ref(np)}.zeros({array.shape}, dtype={dtype})"
    options = "" if array.dtype == np.float64 else f", dtype={dtype}"
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        options += ', order="F"'
    return f"{walk.ref(np)}.array({_nested(walk, array.tolist())}{options})"


def _nested(walk: Walk, items: Any) -> str:
    return scalar(walk.program, items) or enclose("[", [_nested(walk, item) for item in items], "]")


def _has_literal(array: NDArray[Any]) -> bool:
    if array.dtype.char not in "?bBhHiIlLqQefdFD" or not array.dtype.isnative:
        return False
    with np.errstate(all="ignore"):
        return np.array(array.tolist(), dtype=array.dtype).tobytes() == array.tobytes()
