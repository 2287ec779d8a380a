"""Which mistakes would make a policy fail: not those in code that never runs, or whose error it catches."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Problem = tuple[int, str]
Raised = type[Exception] | tuple[type[Exception], ...] | None

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Suspect(NamedTuple):
    node: ast.stmt | ast.expr
    raises: Raised
    """What running it would raise, or might. None if it is forbidden rather than bound to fail."""
    message: str


def would_fail(tree: ast.Module, suspects: Sequence[Suspect]) -> list[Problem]:
    guards = _Guards(tree, suspects)
    return [(each.node.lineno, each.message) for each in suspects if guards.escapes(each.node, each.raises)]


class _Guards:
    def __init__(self, tree: ast.Module, suspects: Sequence[Suspect]) -> None:
        self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self._uses: dict[str, list[ast.AST]] = defaultdict(list)
        for node in self._parents:
            if isinstance(node, ast.Name):
                self._uses[node.id].append(node)
            elif isinstance(node, ast.Attribute):
                self._uses[node.attr].append(node)
        self._suspect = {inner for each in suspects for inner, _ in self._outwards(each.node)}
        """Every node that holds a suspect."""
        self._lazy_annotations = any(
            isinstance(node, ast.ImportFrom)
            and node.module == "__future__"
            and any(alias.name == "annotations" for alias in node.names)
            for node in tree.body
        )

    def escapes(self, node: ast.AST, raises: Raised) -> bool:
        """Whether the node may run, and nothing between it and the top catches its error."""
        pending, followed = [node], set()
        while pending:
            for inner, outer in self._outwards(pending.pop()):
                if self._never_runs(inner, outer) or self._is_caught(inner, outer, raises):
                    break
                if isinstance(outer, _FUNCTIONS) and inner in outer.body and self._is_helper(outer):
                    # The error goes on to wherever the helper is called.
                    pending += [] if outer.name in followed else self._uses[outer.name]
                    followed.add(outer.name)
                    break
            else:
                return True
        return False

    def _outwards(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        while node in self._parents:
            yield node, (node := self._parents[node])

    def _is_helper(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        """Whether it runs only where the source names it."""
        called_for_it = function.name == "policy" or isinstance(self._parents[function], ast.ClassDef)
        return not (called_for_it or function.decorator_list)

    def _never_runs(self, inner: ast.AST, outer: ast.AST) -> bool:
        match outer:
            case ast.AnnAssign(annotation=annotation) if inner is annotation:
                scopes = (
                    each for _, each in self._outwards(outer) if isinstance(each, (*_FUNCTIONS, ast.ClassDef))
                )
                return self._lazy_annotations or isinstance(next(scopes, None), _FUNCTIONS)
            case ast.arg():
                return self._lazy_annotations
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return self._lazy_annotations and inner is outer.returns
            case ast.If(test=ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                return inner in outer.body
            case ast.Try():
                # Of a probe's fallback and its `else`, only one runs.
                if not self._suspect.isdisjoint(outer.body):
                    return inner in outer.orelse
                return isinstance(inner, ast.ExceptHandler) and _last_names(inner.type) == ["AttributeError"]
        return False

    def _is_caught(self, inner: ast.AST, outer: ast.AST, raises: Raised) -> bool:
        match outer:
            case ast.Try() | ast.TryStar() if inner in outer.body:
                handlers = (each for each in outer.handlers if _catches(each.type, raises))
                handler = next(handlers, None)
                return handler is not None and not _raises_again(handler)
            case ast.With() if inner in outer.body:
                calls = (item.context_expr for item in outer.items)
                return any(
                    isinstance(call, ast.Call)
                    and _last_names(call.func) == ["suppress"]
                    and _catches(ast.Tuple(call.args), raises)
                    for call in calls
                )
        return False


def _catches(written: ast.expr | None, raises: Raised) -> bool:
    if raises is None:
        return False
    caught = [getattr(builtins, name, None) for name in _last_names(written)] if written else [BaseException]
    kinds = raises if isinstance(raises, tuple) else (raises,)
    return any(base in caught for kind in kinds for base in kind.__mro__)


def _raises_again(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return (
        isinstance(last, ast.Raise)
        and last.exc is None
        and not any(isinstance(node, ast.Return | ast.Continue | ast.Break) for node in ast.walk(handler))
    )


def _last_names(written: ast.expr | None) -> list[str]:
    """["suppress"] of `contextlib.suppress`, and both names of `(KeyError, AttributeError)`."""
    parts = written.elts if isinstance(written, ast.Tuple) else [written]
    return [ast.unparse(part).rpartition(".")[2] for part in parts if part is not None]
