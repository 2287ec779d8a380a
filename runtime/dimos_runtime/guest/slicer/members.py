"""What a live class holds: which attributes are the notebook's, and which class statement wrote them."""

import ast
import enum
import functools
import types
import typing
from typing import Any

from dimos_runtime.guest.slicer.cells import Cell, indent
from dimos_runtime.guest.slicer.functions import docstring
from dimos_runtime.guest.slicer.refusal import Refusal
from dimos_runtime.guest.slicer.walk import Walk

_BOOKKEEPING = {
    *("__module__", "__doc__", "__annotations__", "__slots__", "__slotnames__", "__hash__", "__match_args__"),
    *(
        "__abstractmethods__",
        "__dataclass_fields__",
        "__dataclass_params__",
        "__orig_bases__",
        "__parameters__",
    ),
    *("__required_keys__", "__optional_keys__", "__total__", "__protocol_attrs__", "__type_params__"),
    *("__callable_proto_members_only__", "__non_callable_proto_members__", "__firstlineno__"),
    *("__static_attributes__", "__readonly_keys__", "__mutable_keys__", "__signature__"),
}


def find_source(walk: Walk, cls: Any) -> tuple[Cell, ast.ClassDef]:
    """The class statement that fits best, or an outline where a call made the class."""
    fields, members = list(own_annotations(cls)), list(vars(cls).get("_member_map_", ()))
    codes = [f.__code__ for v in vars(cls).values() for f in functions_in(v) if type(f) is types.FunctionType]
    best, best_score = None, -1
    for cell in walk.cells.all:
        for node in cell.nodes:
            if not isinstance(node, ast.ClassDef) or node.name != cls.__name__:
                continue
            names = [name for statement in node.body for name in assigned_by(statement)]
            annotated = [name for s in node.body if isinstance(s, ast.AnnAssign) for name in assigned_by(s)]
            if annotated != fields or [name for name in names if name in members] != members:
                continue
            if "__slots__" in vars(cls) and not fields and "__slots__" not in names:
                continue
            score = sum(cell.function(code) in node.body for code in codes) + (docstring(node) == cls.__doc__)
            if score >= best_score:
                best, best_score = (cell, node), score
    if best:
        return best
    lines = [f"{name}: object" for name in fields] + [f"{name} = None" for name in members]
    if "__slots__" in vars(cls) and not fields:
        lines.append("__slots__ = None")
    if not all(
        name.isidentifier() and not name.startswith("__") for name in [cls.__name__, *fields, *members]
    ):
        raise Refusal("has no class statement that fits it", "Define it with `class`, and plain field names.")
    outline = Cell("class _:\n" + indent("\n".join(lines) or "pass"))
    return outline, typing.cast(ast.ClassDef, outline.tree.body[0])


def is_generated(walk: Walk, cls: Any, name: str) -> bool:
    """Whether Python, `dataclass`, `enum` or `typing` makes this attribute again by itself."""
    value = vars(cls)[name]
    if name in vars(cls).get("_member_map_", ()):
        return True
    if any(walk.is_ours(part) and _has_source(part) for part in functions_in(value)):
        return issubclass(cls, enum.Enum) and name == "_generate_next_value_"
    if type(value) in (types.MemberDescriptorType, types.GetSetDescriptorType):
        return True
    if is_namedtuple(cls) and name in (
        *cls._fields,
        "_fields",
        "_field_defaults",
        "_make",
        "_replace",
        "_asdict",
    ):
        return True
    if name.startswith("__") and name.endswith("__"):
        if type(value) in (functools.partial, functools.partialmethod) or walk.is_ours(type(value)):
            return False
        return name in _BOOKKEEPING or callable(value) or type(value) in (classmethod, staticmethod)
    if issubclass(cls, enum.Enum) and name.startswith("_") and name.endswith("_"):
        return True
    return name in ("_abc_impl", "_is_protocol", "_is_runtime_protocol")


def _has_source(value: Any) -> bool:
    """`dataclass` compiles its methods from strings, in the notebook's namespace."""
    return type(value) is not types.FunctionType or value.__code__.co_filename != "<string>"


def functions_in(value: Any) -> list[Any]:
    if type(value) is staticmethod or type(value) is classmethod:
        return [value.__func__]
    if type(value) is property:
        return [part for part in (value.fget, value.fset, value.fdel) if part is not None]
    if type(value) is functools.cached_property:
        return [value.func]
    return [value]


def own_annotations(cls: Any) -> dict[str, Any]:
    return dict(vars(cls).get("__annotations__", {}))


def assigned_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else []
    if isinstance(node, ast.AnnAssign):
        targets = [node.target]
    parts = (part for target in targets for part in ast.walk(target))
    return [part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]


def is_namedtuple(cls: Any) -> bool:
    return issubclass(cls, tuple) and "_field_defaults" in vars(cls)
