"""mypy against the blueprint's stub, keeping only the errors that would be errors when the code runs."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import mypy.api
import mypy.build
import mypy.main

import dimos_runtime
from dimos_runtime.guest.gate import CACHE_FOLDER
from dimos_runtime.guest.gate.guards import Suspect
from dimos_runtime.guest.gate.syntax import imports
from dimos_runtime.guest.results import OWN

_USUAL_IMPORTS = "collections.abc, dataclasses, functools, itertools, json, math, os, pathlib, random, time"
_OPTIONS = (
    "--config-file=",
    f"--cache-dir={CACHE_FOLDER}",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--check-untyped-defs",
    "--no-strict-optional",
    "--output=json",
)
# A list for a tuple, 1 for True or any string for one of several may well work when the call is made.
_ALIKE = {
    "tuple": "list",
    "Sequence": "list",
    "Mapping": "dict",
    "Literal": "str",
    "bool": "float",
    "int": "float",
}
_CONCRETE = re.compile(r"(?!.*\b(object|Any|Never)\b)(str|bytes|int|float|bool|list|tuple|dict|Literal)\b")


def fill_cache() -> None:
    """Have mypy read the standard library's stubs, which takes it far longer than any policy."""
    mypy.api.run([*_OPTIONS, "-c", f"import {_USUAL_IMPORTS}"])


def check_types(
    source: str, tree: ast.Module, stub: str, records: Sequence[str], library: Mapping[str, str]
) -> Iterator[Suspect]:
    """Works in the current folder. `records` are the classes of the blueprint's API."""
    for name, text in {**library, "policy": source}.items():
        Path(f"{name}.py").write_text(text, encoding="utf-8")
    functions = {name for text in library.values() for name in re.findall(r"^def (\w+)", text, re.MULTILINE)}
    ours = set(re.findall(r"^class (\w+)", stub, re.MULTILINE))
    others = "".join(f"{name}: Any\n" for name in sorted({*dimos_runtime.__all__, *records} - ours))
    Path("dimos_runtime.pyi").write_text(f"{stub}\n{others}", encoding="utf-8")
    report, failure, status = mypy.api.run([*_OPTIONS, "policy.py"])
    errors = [json.loads(line) for line in report.splitlines() if line.startswith("{")]
    # Source that Python compiles and mypy cannot parse, such as a stray "# type:" comment, is let through.
    if status not in (0, 1) and "policy.py" not in report + failure:
        raise RuntimeError(f"mypy failed: {report}{failure}")
    nodes = list(ast.walk(tree))
    # mypy's messages do not tell a policy's own `Grasp` from ours.
    ours -= set(_made_classes(tree))
    frozen = ours.intersection(re.findall(r"^@dataclass\nclass (\w+)", stub, re.MULTILINE))
    names, attributes = _made_names(tree), _made_attributes(tree)
    probed = _probed_attributes(tree)
    # mypy keeps a variable's first type, so what it says of a type that was assigned over cannot be trusted.
    overwritten = {
        part
        for error in errors
        for kind in re.findall(
            r'(?:variable|target) has type "(.*?)"|; expected "(.*?)"', _noise(error, ours)
        )
        for part in kind
    }
    mixed = " ".join(_noise(error, ours) for error in errors if "ncompatible type" in error["message"])
    overwritten |= ours.intersection(re.findall(r"\w+", mixed))
    for error in (each for each in errors if each["file"] == "policy.py"):
        code, message = error["code"], error["message"]
        here = [node for node in nodes if _is_on_line(node, error["line"])]
        # The name that is undefined, the class and its missing attribute, or the method and its class.
        quoted = re.findall(r'"(.*?)"', message)
        if code == "name-defined" and not names & {"*", quoted[0]}:
            if quoted[0] in (*OWN, *records):
                message += f". Write: from dimos_runtime import {quoted[0]}"
            used = (node for node in here if isinstance(node, ast.Name) and node.id == quoted[0])
            yield from (Suspect(node, NameError, message) for node in used)
        elif code == "attr-defined" and re.match(r'"\w+" has no attribute "(?!__)', message):
            owner, name = quoted[:2]
            if (
                owner in ours - overwritten
                and name not in probed
                and (owner in frozen or name not in attributes)
            ):
                read = (node for node in here if isinstance(node, ast.Attribute) and node.attr == name)
                yield from (Suspect(node, AttributeError, message + _choices(owner, stub)) for node in read)
        elif _is_bad_call(code, message, ours, overwritten) or _has_wrong_arguments(
            code, message, frozen | functions
        ):
            # A skill refuses a value in its own way, where Python refuses a wrong number of them.
            raises = (TypeError, ValueError) if code == "arg-type" else TypeError
            yield from (Suspect(node, raises, message) for node in _calls(here, quoted))


def _is_on_line(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.expr) and node.lineno <= line <= (node.end_lineno or 0)


def _calls(nodes: list[ast.AST], names: list[str]) -> list[ast.Call]:
    """Those of a function that has one of these names. If it goes by another, all."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return [call for call in calls if ast.unparse(call.func).rpartition(".")[2] in names] or calls


def _made_classes(tree: ast.Module) -> Iterator[str]:
    """Also by a call, as in `Grasp = namedtuple(...)`."""
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(name) | ast.Assign([ast.Name(name)], ast.Call()):
                yield name


def _made_names(tree: ast.Module) -> set[str]:
    """Globals that mypy does not see being defined. "*" if there may be any."""
    names = {"*" for _, _, name in imports(tree) if name == "*"}
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="globals" | "exec")):
                names.add("*")
            case ast.FunctionDef():
                inside = list(ast.walk(node))
                declared = {name for each in inside if isinstance(each, ast.Global) for name in each.names}
                stored = {each.id for each in inside if isinstance(each, ast.Name) and _is_stored(each)}
                imported = {each.asname or each.name for each in inside if isinstance(each, ast.alias)}
                names |= declared & (stored | imported)
    return names


def _made_attributes(tree: ast.Module) -> set[str]:
    """`app` and its modules take attributes, as any plain object does."""
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and _is_stored(node)}


def _is_stored(node: ast.Name | ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Store)


def _probed_attributes(tree: ast.Module) -> set[str]:
    """Those that the source asks about or sets by name, as in `getattr(app.skills, "pick", None)`."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(
                ast.Name("hasattr" | "getattr" | "setattr"), [_, ast.Constant(str(name)), *_]
            ) | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()]):
                names.add(name)
    return names


def _noise(error: dict[str, str], ours: set[str]) -> str:
    return "" if _calls_us(error["message"], ours) else error["message"]


def _calls_us(message: str, ours: set[str]) -> bool:
    owner = re.search(r'"\w+" of "(\w+)"', message)
    return owner is not None and owner[1] in ours


def _has_wrong_arguments(code: str, message: str, names: set[str]) -> bool:
    """A dataclass, or a library's function, checks which arguments it is given, and not their types."""
    kind = re.search(r'(?:for|in call to) "(\w+)"(?:;|$)', message)
    return code == "call-arg" and kind is not None and kind[1] in names


def _is_bad_call(code: str, message: str, ours: set[str], overwritten: set[str]) -> bool:
    if not _calls_us(message, ours):
        return False
    if code == "arg-type":
        given = re.search(r'has incompatible type "(.*?)"; expected "(.*)"', message)
        if given is None or given[1] in overwritten:
            return False
        kinds = [re.sub(r"\w+", lambda word: _ALIKE.get(word[0], word[0]), text) for text in given.groups()]
        same_kind = re.split(r"\W", kinds[0])[0] in re.findall(r"\w+", kinds[1])
        return not same_kind and (given[1] in ours or _CONCRETE.match(given[1]) is not None)
    return code in ("call-arg", "misc")


def _choices(owner: str, stub: str) -> str:
    classes = {node.name: node for node in ast.parse(stub).body if isinstance(node, ast.ClassDef)}
    parts = [*(classes[ast.unparse(base)] for base in classes[owner].bases), classes[owner]]
    names = [
        node.name if isinstance(node, ast.FunctionDef) else ast.unparse(node.target)
        for part in parts
        for node in part.body
        if isinstance(node, ast.FunctionDef | ast.AnnAssign)
    ]
    return f". It has: {', '.join(names) or 'nothing'}."
