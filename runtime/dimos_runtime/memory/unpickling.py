"""Plain data out of a pickle, with nothing imported and nothing called.

`pickle.Unpickler` lets a few bytes ask for gigabytes or crash the interpreter, whatever its `find_class`
allows. So the opcodes of protocols 2 to 5 that plain data needs are interpreted here, and every value
costs memory in proportion to the bytes that spell it.
"""

import math
import pickle
import struct
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_KEY_PARTS = 256
"""A tuple may hold itself many times over, and hashing it visits every copy."""

_NUMBERS = {
    pickle.BININT1[0]: struct.Struct("<B"),
    pickle.BININT2[0]: struct.Struct("<H"),
    pickle.BININT[0]: struct.Struct("<i"),
    pickle.BINFLOAT[0]: struct.Struct(">d"),
}


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogatepass")


def _long(raw: bytes) -> int:
    return int.from_bytes(raw, "little", signed=True)


_COUNTED: dict[int, tuple[int, Callable[[bytes], object]]] = {
    pickle.BINUNICODE[0]: (4, _text),
    pickle.SHORT_BINBYTES[0]: (1, bytes),
    pickle.BINBYTES[0]: (4, bytes),
    pickle.BYTEARRAY8[0]: (8, bytearray),
    pickle.LONG1[0]: (1, _long),
    pickle.LONG4[0]: (4, _long),
}
_EMPTY: dict[int, Callable[[], object]] = {
    pickle.EMPTY_DICT[0]: dict,
    pickle.EMPTY_LIST[0]: list,
    pickle.EMPTY_TUPLE[0]: tuple,
    pickle.EMPTY_SET[0]: set,
    pickle.NONE[0]: lambda: None,
    pickle.NEWTRUE[0]: lambda: True,
    pickle.NEWFALSE[0]: lambda: False,
}
_MEMOIZE, _MARK, _STOP, _FRAME, _GET, _LONG_GET = (
    pickle.MEMOIZE + pickle.MARK + pickle.STOP + pickle.FRAME + pickle.BINGET + pickle.LONG_BINGET
)
_WORD, _SETITEM, _SETITEMS, _APPENDS = (
    pickle.SHORT_BINUNICODE + pickle.SETITEM + pickle.SETITEMS + pickle.APPENDS
)
_PUT, _LONG_PUT, _GLOBAL, _PERSISTENT_ID = (
    pickle.BINPUT + pickle.LONG_BINPUT + pickle.GLOBAL + pickle.BINPERSID
)
_TAKES: dict[bytes, int | None] = {
    **dict.fromkeys((pickle.ADDITEMS, pickle.TUPLE, pickle.FROZENSET)),
    **dict.fromkeys((pickle.APPEND, pickle.TUPLE1, pickle.BUILD), 1),
    **dict.fromkeys((pickle.TUPLE2, pickle.STACK_GLOBAL, pickle.REDUCE), 2),
    pickle.TUPLE3: 3,
}
"""How many values each remaining opcode takes from the stack. None: all since the last MARK opcode."""

_ALLOWED = {
    "builtins.complex",
    "collections.OrderedDict",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy.core.numeric._frombuffer",
}


class NotPlain(ValueError):
    """The pickle names a class or a function that is not allowed."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"it holds a pickled {name}, and loading that would run code. "
            "Only plain data and numpy arrays are read. Record it as a message, or read it with DimOS"
        )
        self.pickled = name


class _Name:
    """An allowed class or function, which is never looked up."""

    def __init__(self, module: str, name: str) -> None:
        if f"{module.replace('._core.', '.core.')}.{name:.200}" not in _ALLOWED:
            raise NotPlain(f"{module:.200}.{name:.200}")
        self.name = name


class _Unbuilt:
    """A dtype or an array whose state follows it in the pickle."""

    def __init__(self, code: str | None) -> None:
        self.code = code
        self.built: object = self


def load_plain(blob: bytes, stand_ins: Mapping[str, object] | None = None) -> Any:
    """Raises ValueError for anything but plain data.

    `stand_ins` gives the caller's own value or function for each further `module.name` that a pickle of protocol
    2 or 3 may hold. With them, a persistent id is read as the plain value that it is.
    """
    if blob[:2] not in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise ValueError("it is not a pickle of protocol 2 to 5")
    try:
        return _interpret(blob, stand_ins or {})
    except (IndexError, TypeError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(f"the pickle is damaged ({error})") from error


def _interpret(blob: bytes, stand_ins: Mapping[str, object]) -> Any:
    stack: list[Any] = []
    memo: list[Any] = []
    starts: list[int] = []
    at = 11 if blob[2] == _FRAME else 2
    while True:
        opcode = blob[at]
        at += 1
        if opcode == _WORD:
            start, at = at + 1, at + 1 + blob[at]
            stack.append(blob[start:at].decode("utf-8", "surrogatepass"))
            if blob[at] == _MEMOIZE:
                memo.append(stack[-1])
                at += 1
        elif opcode == _MEMOIZE:
            memo.append(stack[-1])
        elif opcode in _NUMBERS:
            number = _NUMBERS[opcode]
            stack += number.unpack_from(blob, at)
            at += number.size
        elif opcode in _EMPTY:
            stack.append(_EMPTY[opcode]())
        elif opcode == _MARK:
            starts.append(len(stack))
        elif opcode == _SETITEMS:
            _set_items(stack, starts.pop())
        elif opcode == _SETITEM:
            _set_items(stack, len(stack) - 2)
        elif opcode == _APPENDS:
            start = starts.pop()
            list.extend(stack[start - 1], stack[start:])
            del stack[start:]
        elif opcode == _FRAME:
            at += 8
        elif opcode == _STOP:
            return stack[-1]
        elif opcode in _COUNTED:
            width, make = _COUNTED[opcode]
            start = at + width
            at = start + int.from_bytes(blob[at:start], "little")
            stack.append(make(blob[start:at]))
        elif opcode in (_GET, _LONG_GET):
            start, at = at, at + (1 if opcode == _GET else 4)
            value = memo[int.from_bytes(blob[start:at], "little")]
            stack.append(value.built if type(value) is _Unbuilt else value)
        elif opcode in (_PUT, _LONG_PUT):
            start, at = at, at + (1 if opcode == _PUT else 4)
            if int.from_bytes(blob[start:at], "little") != len(memo):
                raise IndexError("an opcode numbers a value out of order")
            memo.append(stack[-1])
        elif opcode == _GLOBAL:
            start, at = at, blob.index(b"\n", blob.index(b"\n", at) + 1) + 1
            module, name = _text(blob[start : at - 1]).split("\n")
            stack.append(stand_ins.get(f"{module}.{name}") or _Name(module, name))
        elif opcode == _PERSISTENT_ID and stand_ins:
            continue
        else:
            code = blob[at - 1 : at]
            if code not in _TAKES:
                raise ValueError(f"the pickle has the opcode {code!r}, which plain data does not use")
            count = _TAKES[code]
            start = starts.pop() if count is None else -count
            taken = stack[start:]
            del stack[start:]
            _combine(code, taken, stack)


def _set_items(stack: list[Any], start: int) -> None:
    target = stack[start - 1]
    if not isinstance(target, dict):
        raise TypeError("items are set on what is not a dict")
    for at in range(start, len(stack), 2):
        key = stack[at]
        target[key if type(key) is str else _key(key)] = stack[at + 1]
    del stack[start:]


def _combine(code: bytes, taken: list[Any], stack: list[Any]) -> None:
    if code == pickle.APPEND:
        list.extend(stack[-1], taken)
    elif code == pickle.ADDITEMS:
        set.update(stack[-1], map(_key, taken))
    elif code == pickle.FROZENSET:
        stack.append(frozenset(map(_key, taken)))
    elif code == pickle.STACK_GLOBAL:
        stack.append(_Name(*taken))
    elif code == pickle.REDUCE:
        stack.append(_construct(*taken))
    elif code == pickle.BUILD:
        unbuilt, state = stack.pop(), taken[0]
        if unbuilt.code is None:
            _, shape, dtype, fortran, raw = state
            unbuilt.built = _array(raw, dtype, shape, "F" if fortran else "C")
        else:
            unbuilt.built = np.dtype({"<": "<", ">": ">"}.get(_key(state[1]), "|") + unbuilt.code)
        stack.append(unbuilt.built)
    else:
        stack.append(tuple(taken))


def _key(key: Any) -> Any:
    parts = [key]
    for part in parts:
        if isinstance(part, tuple | frozenset):
            parts += part
        if len(parts) > _KEY_PARTS:
            raise ValueError(f"the pickle has a key of more than {_KEY_PARTS} parts")
    return key


def _construct(function: _Name | Callable[..., object], arguments: tuple[Any, ...]) -> object:
    if callable(function):  # Only a stand-in can be.
        return function(*arguments)
    match function.name, arguments:
        case "complex", (float(real), float(imaginary)):
            return complex(real, imaginary)
        case "OrderedDict", ():
            return OrderedDict()
        case "dtype", (str(code), _, _):
            if code[:1] not in tuple("biufcSU") or not code[1:].isdecimal():
                raise ValueError(f"it holds a numpy array of type {code:.20}; only numbers and text are read")
            return _Unbuilt(code)
        case "_reconstruct", _:
            return _Unbuilt(None)
        case "scalar", (np.dtype() as dtype, bytes(raw)) if len(raw) <= 1024:
            return _array(raw, dtype, (1,), "C")[0]
        case "_frombuffer", (raw, dtype, shape, order):
            return _array(raw, dtype, shape, order)
        case "_frombuffer", (raw, dtype, shape, "K", axes):
            return _array(raw, dtype, shape, "C").transpose(axes)
    raise TypeError(f"{function.name} has the wrong arguments")


def _array(raw: object, dtype: object, shape: tuple[int, ...], order: Any) -> Any:
    if not (isinstance(raw, bytes | bytearray) and isinstance(dtype, np.dtype) and len(shape) <= 64):
        raise TypeError("an array has no bytes, no type or no shape")
    if any(type(n) is not int for n in shape) or math.prod(shape) * dtype.itemsize != len(raw):
        raise TypeError("an array's shape does not match its bytes")
    return np.frombuffer(raw, dtype).reshape(shape, order=order)
