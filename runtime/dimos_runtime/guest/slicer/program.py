"""The file being written: statements that refer to objects by placeholder (a ref), until names can be chosen."""

import builtins
import io
import keyword
import math
import re
import struct
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.guest.slicer.refusal import MAX_FILES, MAX_SOURCE_BYTES, MAX_TOTAL_BYTES, USE_LESS, Refusal

# Python source cannot hold a NUL, so a ref never collides with the user's text.
_REF = re.compile("\0(\\d+)\0")
SELF = "\0self\0"
"""Stands for a statement's own name in its text."""

Kind = Literal["import", "value", "definition", "step"]


@dataclass(eq=False)
class Statement:
    kind: Kind
    text: str
    """An expression for a value, `module` or `module:name` for an import, otherwise whole lines."""
    hint: str = ""
    """The name to give it, if that is free."""
    qualname: str | None = None
    """What a definition calls itself, restored if it has to take another name."""
    pinned: bool = False
    name: str = ""
    bound_to: list[str] = field(default_factory=list)
    avoid: set[str] = field(default_factory=set)


class Program:
    """A ref always points to an earlier statement, so the order of writing is an order that runs."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.files: dict[str, bytes] = {}
        self.reserved: set[str] = {"policy", "Dimos"}
        """Global and builtin names that carried code uses."""
        self.submodules: set[str] = set()
        self.lazy_annotations = False
        self._imports: dict[str, str] = {}
        self._literal_bytes = 0

    def add(self, kind: Kind, text: str, hint: str = "", qualname: str | None = None) -> str:
        """Append a statement and return its ref. A value that is used once is written where it is used."""
        self.spend(6)
        self.statements.append(Statement(kind, text, hint, qualname))
        return f"\0{len(self.statements) - 1}\0"

    def step(self, text: str) -> None:
        self.add("step", text)

    def pin(self, ref: str) -> str:
        self.statements[int(ref.strip("\0"))].pinned = True
        return ref

    def imported(self, module: str, name: str = "") -> str:
        path = f"{module}:{name}" if name else module
        if path not in self._imports:
            hint = "np" if path == "numpy" else name or module.rpartition(".")[2]
            self._imports[path] = self.add("import", path, hint)
        return self._imports[path]

    def builtin(self, name: str) -> str:
        """A builtin for our own use, safe from a notebook's `range = 0.5`."""
        return self.imported("builtins", name)

    def bind(self, name: str, text: str) -> None:
        if match := _REF.fullmatch(text):
            self.statements[int(match[1])].bound_to.append(name)
        else:
            self.add("value", text)
            self.statements[-1].bound_to.append(name)

    def shield(self, text: str, local_names: set[str]) -> str:
        """Keep what `text` refers to from taking a name that a class body or a closure would hide."""
        for index in _REF.findall(text):
            statement = self.statements[int(index)]
            if not local_names <= statement.avoid:
                statement.avoid |= local_names
                if statement.kind == "value":
                    self.shield(statement.text, local_names)
        return text

    def spend(self, size: int) -> None:
        self._literal_bytes += size
        if self._literal_bytes > MAX_SOURCE_BYTES:
            raise Refusal("takes policy.py past its limit of 1 MiB", USE_LESS)

    def load(self, array: NDArray[Any], hint: str) -> str:
        """Store an array as a file, and return the expression that loads it."""
        if len(self.files) + 2 > MAX_FILES:
            raise Refusal(f"takes the policy past its limit of {MAX_FILES} files", USE_LESS)
        if array.nbytes + sum(map(len, self.files.values())) > MAX_TOTAL_BYTES:
            raise Refusal("takes the policy past its limit of 32 MiB", USE_LESS)
        # Lower case, because an artifact may be copied to a file system that ignores case.
        stem = re.sub(r"[^a-z0-9_]", "_", hint.lower())[:60] or "data"
        name = unused(stem, {name.removesuffix(".npy") for name in self.files}) + ".npy"
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        self.files[name] = buffer.getvalue()
        path = self.imported("pathlib", "Path")
        return f'{self.imported("numpy")}.load({path}(__file__).with_name("{name}"))'

    def render(self) -> str:
        kept = self._choose_names()
        imports = [line for s in kept if s.kind == "import" for line in _import_lines(s)]
        imports += self._submodule_lines(kept)
        head = ["from __future__ import annotations"] if self.lazy_annotations else []
        head.append("\n".join(sorted(set(imports), key=lambda line: (line.startswith("from"), line))))
        body = [s for s in kept if s.kind != "import"]
        body.sort(key=self._section)
        source, previous = "\n\n".join(head), "import"
        for statement in body:
            gap = 3 if "definition" in (previous, statement.kind) else 2 if previous == "import" else 1
            source += "\n" * gap + self._lines(statement)
            previous = statement.kind
        return source.replace("\r", "\n") + "\n"

    def _section(self, statement: Statement) -> int:
        """Plain constants come first and the policy last, unless another statement needs it."""
        if statement.kind == "value" and self._is_plain(statement.text):
            return 0
        if statement.name == "policy":
            ref = f"\0{self.statements.index(statement)}\0"
            return 1 if any(ref in other.text for other in self.statements) else 2
        return 1

    def _is_plain(self, text: str) -> bool:
        if "lambda" in text:
            return False  # Its defaults may name other globals.
        used = (self.statements[int(index)] for index in _REF.findall(text))
        return all(s.kind == "import" or (not s.name and self._is_plain(s.text)) for s in used)

    def _choose_names(self) -> list[Statement]:
        uses: Counter[int] = Counter()
        kept = []
        for index, statement in reversed(list(enumerate(self.statements))):
            needed = statement.kind in ("definition", "step") or statement.bound_to or statement.pinned
            if needed or uses[index]:
                uses.update(map(int, _REF.findall(statement.text)))
                if needed or uses[index] > 1 or statement.kind == "import":
                    kept.append(statement)
        kept.reverse()
        taken = self.reserved | set(dir(builtins)) | set(keyword.kwlist)
        hidden = {name for statement in kept for name in statement.bound_to}
        for statement in kept:
            hint = statement.hint
            own = [name for name in statement.bound_to if name not in statement.avoid]
            if statement.kind == "step":
                continue
            if hint in own or (statement.text == f"builtins:{hint}" and hint not in hidden | statement.avoid):
                statement.name = hint
            elif own and (statement.kind != "definition" or hint in taken):
                statement.name = own[0]
            else:
                stem = re.sub(r"^_+", "_", hint) if hint.isidentifier() else "value"
                statement.name = unused(stem, taken, statement.avoid)
            taken.add(statement.name)
        self.reserved = taken
        return kept

    def _submodule_lines(self, kept: list[Statement]) -> list[str]:
        plain = {s.text for s in kept if s.kind == "import" and s.text in (s.name, *s.bound_to)}
        return [
            f"import {path}"
            if path.partition(".")[0] in plain
            else f"import {path} as {unused('_' + path.replace('.', '_'), self.reserved)}"
            for path in self.submodules
        ]

    def _lines(self, statement: Statement) -> str:
        name = statement.name
        text = self._expand(statement.text.replace(SELF, name))
        lines = [f"{name} = {text}" if statement.kind == "value" else text]
        if statement.qualname is not None:
            if name != statement.hint:
                lines.append(f"{name}.__name__ = {statement.hint!r}")
            if name != statement.qualname:
                lines.append(f"{name}.__qualname__ = {statement.qualname!r}")
        lines += [f"{alias} = {name}" for alias in statement.bound_to if alias != name]
        if statement.kind == "definition" and len(lines) > 1:
            lines[0] += "\n\n"
        return "\n".join(lines)

    def _expand(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            statement = self.statements[int(match[1])]
            return statement.name or self._expand(statement.text)

        return _REF.sub(replace, text)


def enclose(opening: str, items: list[str], closing: str) -> str:
    """A bracketed list of items, on several lines if it is long."""
    if sum(len(item) + 2 for item in items) < 90 and not any("\n" in item for item in items):
        return opening + ", ".join(items) + closing
    lines: list[str] = []
    one_a_line = any(item.endswith(tuple(")]}\0")) or ": " in item for item in items)
    for item in items:
        if one_a_line or not lines or len(lines[-1]) + len(item) > 95:
            lines.append("   ")
        lines[-1] += " " + item.replace("\n", "\n    ") + ","
    return "\n".join([opening, *lines, closing.removeprefix(",")])


def _import_lines(statement: Statement) -> list[str]:
    module, _, member = statement.text.partition(":")
    start = f"from {module} import {member}" if member else f"import {module}"
    return [
        start if name == (member or module) else f"{start} as {name}"
        for name in {statement.name, *statement.bound_to}
        if statement.text != f"builtins:{name}"
    ]


def unused(stem: str, *taken: set[str]) -> str:
    name, number = stem, 1
    while any(name in names for names in taken):
        number += 1
        name = f"{stem}_{number}"
    return name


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
