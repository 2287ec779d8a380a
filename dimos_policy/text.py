"""Reading the files that people type: specifications, policies and cells."""

import codecs
import errno
import json
import math
import os
import re
import stat
from pathlib import Path
from typing import Any

from dimos_policy.errors import Refused

MAX_JSON_DEPTH = 64

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CODING = re.compile(r"(?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)", re.ASCII)
_JSON_TOKEN = re.compile(
    r'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?|[\[\]{}]|(-?Infinity|NaN|-?\d[\d.eE+-]*)', re.ASCII
)


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. It need not exist, but one that could never be opened is refused."""
    typed = os.fspath(path)
    try:
        expanded = Path(typed).expanduser()
        expanded.stat()
    except RuntimeError:
        raise Refused(
            f"{typed}: no home folder is known for {typed.partition('/')[0]}. Give the full path, or ./{typed} "
            "if the ~ is part of a name."
        ) from None
    except ValueError as error:
        raise Refused(f"{typed!r:.200} is not a path: {error}.") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise Refused(f"{typed:.200}: {error.strerror}. Name another path.") from None
    return expanded


def read_text(path: Path, *, what: str, max_bytes: int) -> str:
    """The file's text, with `\\n` line ends and no byte-order mark. `what` names it, as in "policy file".

    A coding line is obeyed and then made to say `utf-8`, so that the text may be stored as UTF-8.
    """
    data = _read_bytes(user_path(path), what, max_bytes)
    data, encoding = _encoding(data)
    try:
        text = _unix_lines(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = _unix_lines(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        raise Refused(
            f"{path}: line {line}: byte 0x{data[error.start]:02x} is not valid {encoding.upper()}. "
            f"Save the {what} as UTF-8."
        ) from None
    except (LookupError, UnicodeError):
        raise Refused(
            f"{path}: the coding line names {encoding!r}, which is not a text encoding. "
            f"Remove that line and save the {what} as UTF-8."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Refused(f"{path}: line {line}: a null byte, so this is not text. Save the {what} as UTF-8.")
    if declared := _CODING.match(text):
        text = text[: declared.start(1)] + "utf-8" + text[declared.end(1) :]
    return text


def read_json(path: Path, *, what: str, max_bytes: int) -> Any:
    """The file's JSON value. Duplicate keys, deep nesting and numbers that are not finite are refused."""
    text = read_text(path, what=what, max_bytes=max_bytes)
    if not text.strip():
        raise Refused(f"{path}: the {what} is empty. It must hold JSON.")
    try:
        _check_json(text)
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise Refused(
            f"{path}: line {error.lineno}, column {error.colno}: {cause}. {_json_fix(text, error.pos)}"
        ) from None


def _read_bytes(path: Path, what: str, max_bytes: int) -> bytes:
    try:
        if stat.S_ISDIR(path.stat().st_mode):
            raise Refused(f"{path} is a directory. Give the path of the {what} itself.")
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise Refused(f"{path}: the {what} does not exist. Check the path.") from None
    except OSError as error:
        raise Refused(
            f"{path}: cannot read the {what}: {error.strerror}. Check the path and its permissions."
        ) from None
    if len(data) > max_bytes:
        raise Refused(f"{path}: the {what} is larger than the limit of {max_bytes:,} bytes. Make it smaller.")
    return data


def _encoding(data: bytes) -> tuple[bytes, str]:
    """The bytes after any byte-order mark, and their encoding."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data[len(mark) :], encoding
    # Source and JSON start with ASCII, which unmarked UTF-16 pads with a zero on one side.
    head = data[:4]
    if len(head) == 4:
        if not any(head[1::2]) and all(head[::2]):
            return data, "utf-16-le"
        if not any(head[::2]) and all(head[1::2]):
            return data, "utf-16-be"
    declared = _CODING.match(_unix_lines(data[:4096].decode("latin-1")))
    return data, declared[1] if declared else "utf-8"


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_json(text: str) -> None:
    """Find what `json` accepts silently or reports with no position. Syntax is left to `json`."""
    open_keys: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        string, colon, number = token.groups()
        if token[0] in ("[", "{"):
            open_keys.append(set())
            if len(open_keys) > MAX_JSON_DEPTH:
                raise json.JSONDecodeError(f"nested deeper than {MAX_JSON_DEPTH} levels", text, token.start())
        elif token[0] in ("]", "}"):
            del open_keys[-1:]
        elif colon and open_keys:
            try:
                key = json.loads(string)
            except ValueError:
                continue
            if key in open_keys[-1]:
                raise json.JSONDecodeError(f"the key {key!r:.80} is given twice", text, token.start())
            open_keys[-1].add(key)
        elif number:
            try:
                finite = math.isfinite(float(number))
            except ValueError:
                continue
            if not finite:
                raise json.JSONDecodeError(f"{number:.20} is not a finite number", text, token.start())


def _json_fix(text: str, position: int) -> str:
    rest = text[position:]
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments: remove it."
    if rest.startswith(("'", "\u201c", "\u2018")):
        return 'JSON strings take plain double quotes (").'
    if rest.startswith(("True", "False", "None")):
        return "JSON spells these true, false and null."
    if re.match(r",\s*[}\]]", rest) or (
        rest.startswith(("}", "]")) and text[:position].rstrip().endswith(",")
    ):
        return "Remove the comma before the closing bracket."
    return "Correct the JSON there."
