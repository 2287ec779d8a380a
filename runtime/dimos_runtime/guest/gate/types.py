"""mypy against the blueprint's stub, keeping only the errors that would be errors when the code runs."""

import ast
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import mypy.api
import mypy.build
import mypy.main

import dimos_runtime
from dimos_runtime.guest.gate.syntax import Problem, imports

_OPTIONS = (
    "--config-file=",
    f"--cache-dir={os.devnull}",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--check-untyped-defs",
    "--no-strict-optional",
    "--output=json",
)
_CONCRETE = re.compile(r"(?!.*\b(object|Any|Never)\b)(str|bytes|int|float|bool|list|tuple|dict|Literal)\b")


def check_types(source: str, tree: ast.Module, stub: str) -> Iterator[Problem]:
    """Works in the current folder."""
    Path("policy.py").write_text(source, encoding="utf-8")
    ours = set(re.findall(r"^class (\w+)", stub, re.MULTILINE))
    others = "".join(f"{name}: Any\n" for name in dimos_runtime.__all__ if name not in ours)
    Path("dimos_runtime.pyi").write_text(f"{stub}\n{others}", encoding="utf-8")
    report, failure, status = mypy.api.run([*_OPTIONS, "policy.py"])
    errors = [json.loads(line) for line in report.splitlines() if line.startswith("{")]
    # Source that Python compiles and mypy cannot parse, such as a stray "# type:" comment, is let through.
    if status not in (0, 1) and "policy.py" not in report + failure:
        raise RuntimeError(f"mypy failed: {report}{failure}")
    starred = any(name == "*" for _, _, name in imports(tree))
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
    for error in errors:
        if error["file"] == "policy.py" and _is_real(
            error["code"], error["message"], ours, overwritten, starred
        ):
            yield error["line"], error["message"] + _choices(error["message"], stub)


def _noise(error: dict[str, str], ours: set[str]) -> str:
    return "" if _calls_us(error["message"], ours) else error["message"]


def _calls_us(message: str, ours: set[str]) -> bool:
    owner = re.search(r'"\w+" of "(\w+)"', message)
    return owner is not None and owner[1] in ours


def _is_real(code: str, message: str, ours: set[str], overwritten: set[str], starred: bool) -> bool:
    if code == "name-defined":
        return not starred
    if code == "attr-defined":
        owner = re.match(r'"(\w+)" has no attribute "(?!__)', message)
        return owner is not None and owner[1] in ours - overwritten
    if not _calls_us(message, ours):
        return False
    if code == "arg-type":
        given = re.search(r'has incompatible type "(.*?)"; expected "(.*)"', message)
        if given is None or given[1] in overwritten:
            return False
        # A list for a tuple, or any string for one of several, works when the call is made.
        kinds = [
            re.sub(r"\b(list|tuple|Sequence)\b", "list", text).replace("Literal", "str")
            for text in given.groups()
        ]
        same_kind = re.split(r"\W", kinds[0])[0] in re.findall(r"\w+", kinds[1])
        return not same_kind and (given[1] in ours or _CONCRETE.match(given[1]) is not None)
    return code in ("call-arg", "misc")


def _choices(message: str, stub: str) -> str:
    owner = re.match(r'"(\w+)" has no attribute', message)
    if owner is None:
        return ""
    classes = {node.name: node for node in ast.parse(stub).body if isinstance(node, ast.ClassDef)}
    parts = [*(classes[ast.unparse(base)] for base in classes[owner[1]].bases), classes[owner[1]]]
    names = [
        node.name if isinstance(node, ast.FunctionDef) else ast.unparse(node.target)
        for part in parts
        for node in part.body
        if isinstance(node, ast.FunctionDef | ast.AnnAssign)
    ]
    return f". It has: {', '.join(names) or 'nothing'}."
