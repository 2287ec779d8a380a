"""A digest of a user's functions, with the values that they use, that is the same in every process."""

import contextlib
import dis
import enum
import functools
import importlib.util
import json
import numbers
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dimos_policy.episode.source import SITE_FOLDERS, find_top_level
from dimos_policy.store.files import sha256
from dimos_runtime.process.watch import OUR_PACKAGES

_MAX_DEPTH = 100
_LIBRARIES = {*sys.stdlib_module_names, *OUR_PACKAGES}


def code_digest(root: object) -> str:
    """Comments and line numbers are left out. So is a library's state, which holds caches and addresses."""
    known: dict[int, tuple[object, str]] = {}

    def digest(value: object, depth: int) -> str:
        if value is None or isinstance(value, str | bytes | numbers.Number | np.generic | enum.Enum):
            return repr(value)
        if id(value) not in known and depth < _MAX_DEPTH:
            # Holding the value keeps its id from being used again. A cycle meets the empty digest.
            known[id(value)] = value, ""
            parts = [digest(part, depth + 1) for part in _parts(value)]
            ordered = sorted(parts) if isinstance(value, set | frozenset | dict) else parts
            known[id(value)] = value, sha256(json.dumps([type(value).__qualname__, ordered]).encode())
        return known.get(id(value), (None, ""))[1]

    return digest(root, 0)


def _parts(value: Any) -> Iterable[object]:
    match value:
        case list() | tuple() | set() | frozenset():
            return value
        case dict():
            return value.items()
        case np.ndarray():
            return value.tolist() if value.dtype.hasobject and value.ndim else [value.shape, value.tobytes()]
        case re.Pattern():
            return value.pattern, value.flags
        case PurePath():
            return [value.name]  # A project may be moved.
        case functools.partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case FunctionType():
            return value.__code__, value.__defaults__, value.__kwdefaults__, _variables(value)
        case type() if _is_users(value.__module__):
            members = vars(value).items()
            return value.__bases__, {k: v for k, v in members if callable(v) or not k.startswith("_")}
    if _is_users(type(value).__module__):
        return type(value), getattr(value, "__dict__", None)
    return [getattr(value, "__wrapped__", None)] if callable(value) else []


def _variables(function: FunctionType) -> list[object]:
    """What it closes over and, unless it is a library's, the globals that it names."""
    found: list[object] = []
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:
            continue
    if _is_users(function.__globals__.get("__name__", "")):
        names = sorted(_names(function.__code__))
        found += [function.__globals__[name] for name in names if name in function.__globals__]
        found += _late_imports(function.__code__, function.__globals__.get("__package__"))
        for module in [each for each in found if isinstance(each, ModuleType) and _is_users(each.__name__)]:
            found += [vars(module)[name] for name in names if name in vars(module)]
    return found


def _late_imports(code: CodeType, package: str | None) -> Iterator[str]:
    """Digests of the user's modules that a function imports. None is imported: the function may first set it up."""
    constants: list[Any] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith("LOAD_"):
            constants.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            level, members = constants[-2:]
            # One that cannot be found fails when the function is called, which reports it.
            with contextlib.suppress(ImportError, OSError):
                name = importlib.util.resolve_name("." * level + instruction.argval, package)
                yield from (sha256(file.read_bytes()) for file in _sources(name, members or ()))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _late_imports(inner, package)


def _sources(module: str, members: Iterable[str]) -> list[Path]:
    """The files of a module of the user's, and of those of its `members` that are modules."""
    top_level, *parts = module.split(".")
    location = find_top_level(top_level)
    if location is None or not _is_users(module, location):
        return []
    stems = [Path(location, *parts, member) for member in ("", *members)]
    files = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
    return list(filter(Path.is_file, files))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_users(module: str, location: str | None = None) -> bool:
    """Our own graders count as the user's, wherever they are installed, since they too decide a score."""
    file = PurePath(location or getattr(sys.modules.get(module), "__file__", None) or "")
    is_library = module.partition(".")[0] in _LIBRARIES or set(SITE_FOLDERS) & set(file.parts)
    return module.startswith("dimos_scorers.graders") or not is_library
