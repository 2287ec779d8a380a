"""Files in the REPL's folder that a policy may read. An episode starts in an empty one, so they are carried.

No code is run to find them. Each string in the policy is taken for a file's name, or for a part of one.
"""

import ast
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

from dimos_runtime.guest.slicer.program import Program, unused
from dimos_runtime.guest.slicer.refusal import MAX_FILES, MAX_TOTAL_BYTES, Unfreezable

_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[-+ 0#]*[\d.]*[sdif]")
_EXTENSION = re.compile(r"\.\w+")
_MAX_PATH = 4096
_WILDCARD = re.compile(r"[*?]")
_TELLING = re.compile(r"\w{3}|\.\w")
_LISTERS = ("listdir", "scandir", "iterdir", "glob", "iglob", "rglob", "walk")
_READERS = (
    "open",
    "read_text",
    "read_bytes",
    "load",
    "loadtxt",
    "genfromtxt",
    "fromfile",
    "imread",
    "read_csv",
)
_RESTORE = '''

def {name}():
    """Put the files that the policy may read where they were in the REPL."""
    from pathlib import Path

{lines}


{name}()
'''


def carry_files(program: Program, tree: ast.Module, scratch: Path) -> str:
    """Adds the files to the program's, and returns the source that puts them back, to follow all other."""
    nodes = list(_notebook_nodes(tree))
    _refuse_full_paths(nodes, scratch)
    folder = Path.cwd()
    if not folder.is_relative_to(scratch.parents[1]):
        return ""
    present = [path.relative_to(folder) for path in sorted(folder.rglob("*"))]
    present = [path for path in present if not {".ipython", "__pycache__"}.intersection(path.parts)]
    paths = _needed(present, nodes)
    files = [path for path in paths if path.is_file()]
    _refuse_too_much(program, files)
    folders = {each for path in paths for each in (path, *path.parents[:-1]) if each.is_dir()}
    lines = [f"    Path({str(path)!r}).mkdir(exist_ok=True)" for path in sorted(folders)]
    for path in files:
        stored = _stored_name(path, program)
        program.files[stored] = path.read_bytes()
        lines.append(
            f"    Path({str(path)!r}).write_bytes(Path(__file__).with_name({stored!r}).read_bytes())"
        )
    if not lines:
        return ""
    name = unused("_restore_files", program.reserved)
    return _RESTORE.format(name=name, lines="\n".join(lines))


def _notebook_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """All but the slicer's own loading of arrays, which is the only code that may name `__file__`."""
    pending = [tree]
    while pending:
        match node := pending.pop():
            case ast.Call(args=[ast.Call(ast.Attribute(ast.Call(args=[ast.Name("__file__")])))]):
                continue
        yield node
        pending += ast.iter_child_nodes(node)


def _refuse_full_paths(nodes: list[ast.AST], scratch: Path) -> None:
    """The session's folder holds the scratch folder and the trials' files, under a name that nothing else has."""
    session = scratch.parents[1]
    for text in (node.value for node in nodes if isinstance(node, ast.Constant)):
        if isinstance(text, str) and (
            session.name in text or (text.startswith("../") and os.path.isfile(text))
        ):
            raise Unfreezable(
                f"Cannot freeze the policy: it holds a path under {session}, which no episode will have. Name a "
                'file of the working folder by its relative path, such as "data.npy", or load it into a variable.'
            )


def _needed(present: list[Path], nodes: list[ast.AST]) -> list[Path]:
    """What lies at or under the last name of some path in the source, and the folders that lead there."""
    paths = [parts for node in nodes for text in _patterns(node) if (parts := _specific_parts(text))]
    last, leading = {parts[-1] for parts in paths}, {part for parts in paths for part in parts[:-1]}
    names = {part for path in present for part in path.parts}
    matched = names & last
    for pattern in (each for each in last if _WILDCARD.search(each)):
        matched.update(fnmatch.filter(names, pattern))
    if not matched and any(map(_reads_unnamed_file, nodes)):
        return present
    return [
        path
        for path in present
        if matched.intersection(path.parts) or (path.name in leading and path.is_dir())
    ]


def _patterns(node: ast.AST) -> Iterator[str]:
    """The paths that a piece of text could give, with "*" for what is filled in as the policy runs."""
    match node:
        case ast.Constant(str(text)) if len(text) < _MAX_PATH:
            yield text
            yield f"*{text}" if _EXTENSION.fullmatch(text) else _PLACEHOLDER.sub("*", text)
        case ast.JoinedStr(parts):
            yield "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            for side in (left, right):
                if isinstance(side, ast.Constant) and isinstance(side.value, str):
                    yield f"*{side.value}*"


def _specific_parts(path: str) -> list[str]:
    """Without the likes of "*" and "*s", which would match nearly any file."""
    parts = (part for part in path.split("/") if part.strip("."))
    return [part for part in parts if not _WILDCARD.search(part) or _TELLING.search(part)]


def _reads_unnamed_file(node: ast.AST) -> bool:
    """Whether it lists a folder, or reads a file whose name is wholly computed."""
    if not isinstance(node, ast.Call):
        return False
    function = ast.unparse(node.func)
    if re.match(r"(app|\w+\.skills)\.", function):  # A robot too may open, load and walk.
        return False
    if function.rpartition(".")[2] in _LISTERS:
        return True
    match node.args:
        case [ast.Constant(), *_] | [_, ast.Constant("w" | "wb"), *_]:
            return False
    return function.rpartition(".")[2] in _READERS and function not in ("json.load", "pickle.load")


def _refuse_too_much(program: Program, files: list[Path]) -> None:
    size = sum(path.stat().st_size for path in files) + sum(map(len, program.files.values()))
    if size > MAX_TOTAL_BYTES or len(files) + len(program.files) >= MAX_FILES:
        largest = sorted(files, key=lambda path: -path.stat().st_size)[:5]
        raise Unfreezable(
            f"Cannot freeze the policy: it may read {len(files)} of the working folder's files "
            f"({', '.join(map(str, largest))}), which take it past its limit of {MAX_FILES} files or 32 MiB. "
            "Delete those that it does not need, or load what it needs into a variable."
        )


def _stored_name(path: Path, program: Program) -> str:
    """An artifact's files have plain names, which differ even where case is ignored."""
    name = re.sub(r"[^a-z0-9_.-]|^[.-]", "_", path.name.lower()[-100:])
    while name in (*program.files, "policy.py", "manifest.json"):
        name = f"{len(program.files)}_{name}"
    return name
