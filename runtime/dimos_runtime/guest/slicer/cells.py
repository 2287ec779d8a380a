"""The notebook's source, as IPython left it in `linecache`, and the way from a code object back to it."""

import __future__

import ast
import inspect
import linecache
import warnings
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from types import CodeType

from dimos_runtime.guest.slicer.refusal import Refusal

LAZY_ANNOTATIONS = __future__.annotations.compiler_flag

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Edit = tuple[int, int, str]
"""Start and end, in bytes, and the text that goes between them."""


class Cell:
    def __init__(self, source: str) -> None:
        self.tree = ast.parse(source)
        self.nodes = list(ast.walk(self.tree))
        self._lines = source.encode().split(b"\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]

    @cached_property
    def _data(self) -> bytes:
        # A line break inside a string travels as CR, so that indenting leaves the string alone.
        data = bytearray(b"\n".join(self._lines))
        for node in self.nodes:
            if isinstance(node, ast.Constant | ast.JoinedStr):
                for line in range(node.lineno, node.end_lineno or 0):
                    data[self._starts[line] - 1] = ord("\r")
        return bytes(data)

    @cached_property
    def nonlocals(self) -> set[str]:
        return {name for node in self.nodes if isinstance(node, ast.Nonlocal) for name in node.names}

    @cached_property
    def patched(self) -> dict[str, list[ast.expr]]:
        """For each attribute name that is assigned outside a function, the objects that it is set on."""
        found: dict[str, list[ast.expr]] = {}
        pending: list[ast.AST] = [self.tree]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                found.setdefault(node.attr, []).append(node.value)
            if not isinstance(node, Function):
                pending += ast.iter_child_nodes(node)
        return found

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        end = self._starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return self._starts[node.lineno - 1] + node.col_offset, end

    def text(self, node: ast.stmt | ast.expr, edits: list[Edit] | None = None) -> str:
        """A node's source without its decorators, moved to the left margin."""
        position, end = self.span(node)
        text = ""
        for start, stop, replacement in sorted(edits or []):
            text += self._data[position:start].decode() + replacement
            position = stop
        text += self._data[position:end].decode()
        line = self._lines[node.lineno - 1].decode()
        return text.replace("\n" + line[: len(line) - len(line.lstrip())], "\n")

    def name_span(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> tuple[int, int]:
        start = self._data.index(b"def", self.span(node)[0]) + 3
        start = self._data.index(node.name.encode(), start)
        return start, start + len(node.name.encode())

    def commented(self, node: ast.stmt, text: str, trailing: bool = True) -> str:
        """`text` with the comments that stand just above `node` and at the end of its last line."""
        above = first_line(node) - 1
        starts_line = not self._lines[node.lineno - 1][: node.col_offset].strip()
        while starts_line and above and self._lines[above - 1].lstrip().startswith(b"#"):
            if above > 1 and self._data[self._starts[above - 1] - 1] == ord("\r"):
                break
            above -= 1
            text = self._lines[above].decode().strip() + "\n" + text
        rest = self._lines[(node.end_lineno or 0) - 1][node.end_col_offset :].decode()
        return text + rest if trailing and rest.lstrip().startswith("#") else text

    def function(self, code: CodeType) -> Function | None:
        """The definition that compiles to exactly `code`, if it is in this cell."""
        found = [
            node
            for node in self.nodes
            if isinstance(node, Function)
            and first_line(node) == code.co_firstlineno
            and getattr(node, "name", "<lambda>") == code.co_name
        ]
        if not found or not self._compiles_to(code):
            return None
        return max(found, key=lambda node: _fit(node, code))

    def _compiles_to(self, code: CodeType) -> bool:
        flags = code.co_flags & LAZY_ANNOTATIONS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        line = code.co_firstlineno
        around = [[s] for s in self.tree.body if first_line(s) <= line <= (s.end_lineno or 0)]
        # IPython compiles a statement at a time and `%%time` a cell at a time, to different bytecode.
        for body in [*around, self.tree.body]:
            try:
                compiled = compile(ast.Module(body, []), "<cell>", "exec", flags, dont_inherit=True)
            except SyntaxError:
                continue
            if code in nested_code(compiled):
                return True
        return False


class Cells:
    """Every cell that has run, oldest first."""

    def __init__(self) -> None:
        self.all: list[Cell] = []
        self._by_file: dict[str, Cell] = {}
        for filename, entry in list(linecache.cache.items()):
            if len(entry) == 4 and entry[1] is None and ("ipython-" in filename or "ipykernel" in filename):
                self._read(filename, "".join(entry[2]))

    def _read(self, filename: str, source: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                cell = Cell(source)
        except (SyntaxError, ValueError):
            return
        self.all.append(cell)
        self._by_file[filename] = cell
        for node in cell.nodes:
            match node:
                case ast.Call(
                    ast.Attribute(attr="run_cell_magic" | "run_line_magic"),
                    [ast.Constant("time"), *_, ast.Constant(str(body))],
                ):
                    self._read("", body)

    def function(self, code: CodeType) -> tuple[Cell, Function]:
        own = self._by_file.get(code.co_filename)
        for cell in [own] if own else reversed(self.all):
            if node := cell.function(code):
                return cell, node
        raise Refusal("has no source in any cell", "Define it with `def` in an ordinary cell.")


def first_line(node: ast.stmt | ast.expr) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return decorators[0].lineno if decorators else node.lineno


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def indent(text: str) -> str:
    return "\n".join("    " + line if line else line for line in text.split("\n"))


def _fit(node: Function, code: CodeType) -> tuple[int, int]:
    """Of several lambdas on a line, the right one is the innermost whose body holds the most instructions."""
    if not isinstance(node, ast.Lambda):
        return 0, 0
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    inside = sum(
        start <= (line or 0, column or 0) and (end_line or 0, end_column or 0) <= end
        for line, end_line, column, end_column in code.co_positions()
        if column or end_column
    )
    if inside:
        return inside, node.col_offset
    # Python 3.12 records no position in a lambda that only returns a constant.
    alone = compile(ast.Expression(node), "<lambda>", "eval", dont_inherit=True)
    return 0, _shape([inner for inner in alone.co_consts if isinstance(inner, CodeType)][-1]) == _shape(code)


def _shape(code: CodeType) -> object:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    parameters = code.co_varnames, code.co_argcount, code.co_posonlyargcount, starred
    return code.co_code, repr(code.co_consts), parameters
