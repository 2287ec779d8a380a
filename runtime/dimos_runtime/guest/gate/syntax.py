"""What the syntax tree alone shows: the signature, the imports and the API's names."""

import ast
import importlib.util
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import dimos_runtime
from dimos_runtime.guest.gate.guards import Problem, Suspect
from dimos_runtime.guest.results import OWN

SIGNATURE = "def policy(app: Dimos) -> None"

_APP_TYPES = ("Dimos", "'Dimos'", "dimos_runtime.Dimos")
_DIMOS_MODULES = ("dimos", "dimos.porcelain", "dimos.porcelain.dimos")
_PRIVATE = ("dimos", "dimos_policy", "dimos_scorers", "dimos_runtime")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def rewrite_imports(source: str) -> str:
    """`from dimos import Dimos` becomes `from dimos_runtime import Dimos`. All else stays as it is."""
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module in _DIMOS_MODULES and not node.level:
            line = lines[node.lineno - 1].encode()
            rest = line[node.col_offset :].replace(str(node.module).encode(), b"dimos_runtime", 1)
            lines[node.lineno - 1] = (line[: node.col_offset] + rest).decode()
    return "\n".join(lines)


def check_signature(tree: ast.Module) -> Iterator[Problem]:
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    policy = next((node for node in reversed(functions) if node.name == "policy"), None)
    if policy is None:
        yield 1, f"There is no top-level function named policy. Write `{SIGNATURE}`."
        return
    returns = f" -> {ast.unparse(policy.returns)}" if policy.returns else ""
    keyword = "async def" if isinstance(policy, ast.AsyncFunctionDef) else "def"
    found = f"{keyword} policy({ast.unparse(policy.args)}){returns}"
    if found not in [SIGNATURE.replace("Dimos", name) for name in _APP_TYPES]:
        yield policy.lineno, f"The signature must be exactly `{SIGNATURE}`, and is `{found}`."
    elif any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _own_nodes(policy)):
        yield policy.lineno, "policy yields, so calling it would run none of it. Make it a plain function."


def check_imports(tree: ast.Module, records: Sequence[str], library: Collection[str]) -> Iterator[Suspect]:
    """`records` are the classes of the blueprint's API, and `library` is the names of its modules."""
    guards = (node for node in ast.walk(tree) if isinstance(node, ast.Try | ast.If))
    optional = {inner for guard in guards for inner in ast.walk(guard)}
    public = (None, "*", *dimos_runtime.__all__, *records)
    for node, module, name in imports(tree):
        top_level = module.partition(".")[0]
        if module in library or (module == "dimos_runtime" and name in public):
            continue
        if top_level in _PRIVATE:
            what = f"{module}.{name}" if name else module
            offered = ", ".join([*OWN, *records])
            # Where the import would succeed, no handler makes it safe: what is private may change.
            absent = top_level == "dimos" or module == "dimos_runtime"
            yield Suspect(
                node,
                ModuleNotFoundError if absent else None,
                f"{what} is not public. From dimos_runtime, a policy may import {offered}.",
            )
        elif node not in optional and not _importable(top_level):
            yield Suspect(
                node,
                ModuleNotFoundError,
                f"{module or 'A relative import'} is not installed, or is closed to policies. Do without it.",
            )


def check_library_names(tree: ast.Module, library: Mapping[str, ast.Module]) -> Iterator[Suspect]:
    aliases = {
        alias.asname or alias.name: alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    bound = _bound_names(tree)
    uses: list[tuple[Any, type[Exception], str, str]] = [
        (node, ImportError, module, name) for node, module, name in imports(tree) if name
    ]
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(alias), name, ast.Load()) if alias in aliases and alias not in bound:
                uses.append((node, AttributeError, aliases[alias], name))
    for node, raises, module, name in uses:
        if module in library and name != "*" and not name.startswith("__"):
            held = {
                each.asname or each.name for each in ast.walk(library[module]) if isinstance(each, ast.alias)
            }
            if not (held | _bound_names(library[module])) & {name, "*"}:
                yield Suspect(node, raises, f"The library's module {module} has no {name!r}.")


def _bound_names(tree: ast.Module) -> set[str]:
    """In any scope, and other than by an import."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.ClassDef(name) | ast.FunctionDef(name):
                names.add(name)
    return names


def check_numpy_names(tree: ast.Module) -> Iterator[Suspect]:
    """mypy is not given numpy's stubs, which are slow to load and the source of most typing noise."""
    nodes = list(ast.walk(tree))
    statements = (node for node in nodes if isinstance(node, ast.Import))
    aliases = {each.asname or each.name for node in statements for each in node.names if each.name == "numpy"}
    aliases -= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    aliases -= {node.arg for node in nodes if isinstance(node, ast.arg)}
    # A name that is also written as a string is being probed for, as in `hasattr(np, "trapz")`.
    probed = {node.value for node in nodes if isinstance(node, ast.Constant)}
    guarded = {id(inner) for node in nodes if isinstance(node, ast.Try) for inner in ast.walk(node)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in aliases:
            needed = isinstance(node.ctx, ast.Load) and node.attr not in probed and id(node) not in guarded
            if needed and node.attr not in dir(np) and not hasattr(np, node.attr):
                yield Suspect(node, AttributeError, f"numpy {np.__version__} has no {node.attr!r}.")


def imports(tree: ast.Module) -> Iterator[tuple[ast.stmt, str, str | None]]:
    """The statement, the module, and the name taken from it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node, alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "" if node.level else node.module or ""
            yield from ((node, module, alias.name) for alias in node.names)


def dotted_names(tree: ast.Module) -> set[str]:
    """Each "b.c" of an `a.b.c`, also where it is written `x = a.b` and then `x.c`."""
    nodes = list(ast.walk(tree))
    aliases = {
        ast.unparse(target): node.value.attr
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute)
        for target in node.targets
    }
    names = set()
    for node in (node for node in nodes if isinstance(node, ast.Attribute)):
        if isinstance(node.value, ast.Attribute):
            names.add(f"{node.value.attr}.{node.attr}")
        elif isinstance(node.value, ast.Name) and node.value.id in aliases:
            names.add(f"{aliases[node.value.id]}.{node.attr}")
    return names


def _own_nodes(parent: Any) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, _FUNCTIONS):
            yield node
            yield from _own_nodes(node)


def _importable(top_level: str) -> bool:
    try:
        spec = importlib.util.find_spec(top_level) if top_level else None
        if spec is not None and spec.has_location and spec.origin:
            open(spec.origin, "rb").close()
    except (ImportError, ValueError, OSError):
        return False
    return spec is not None
