"""Finding a plugin's world or blueprint without importing it."""

import hashlib
import importlib.machinery
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from dimos_policy.errors import Refused
from dimos_runtime.process.watch import OUR_PACKAGES

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
SITE_FOLDERS = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class Source:
    target: str
    """`module:attribute`."""
    location: str | None
    """The file or folder of the top-level module. None if only another Python can find it."""

    @property
    def top_level(self) -> str:
        return re.split(r"[.:]", self.target)[0]

    @property
    def is_ours(self) -> bool:
        return self.top_level in OUR_PACKAGES

    def digest(self) -> str | None:
        """Of the Python source of the named module's package, or of the module alone if it is in none.

        It is of what is on disk, and knows nothing of imports. A template's `digest` is of what was loaded.
        """
        if self.location is None:
            return None
        path = Path(self.location).joinpath(*self.target.partition(":")[0].split(".")[1:])
        if path.is_dir() or path != Path(self.location):
            root = path if path.is_dir() else path.parent
            files = sorted(root.rglob("*.py"))
        else:
            root, files = path.parent, [path]
        digest = hashlib.sha256()
        for file in files:
            digest.update(file.relative_to(root).as_posix().encode() + b"\0" + file.read_bytes() + b"\0")
        return digest.hexdigest()


def locate(reference: str, beside: Path | None, what: str) -> Source:
    """`module:attribute` or `file.py:attribute`, looked for beside the file that names it, then on the path."""
    module, _, attribute = reference.rpartition(":")
    if not re.fullmatch(_NAME, attribute) or not (module.endswith(".py") or re.fullmatch(_NAME, module)):
        raise Refused(f'The {what} {reference!r} must be written "module:Name" or "file.py:Name".')
    if module.endswith(".py"):
        file = (beside or Path.cwd()) / module
        if not file.is_file():
            raise Refused(f"The {what} {reference!r} names {file}, which does not exist.")
        return Source(f"{file.stem.replace('.', '_')}:{attribute}", str(file.resolve()))
    return Source(reference, find_top_level(module.split(".")[0], beside))


def find_top_level(name: str, beside: Path | None = None) -> str | None:
    near = importlib.machinery.PathFinder.find_spec(name, [str(beside)]) if beside else None
    try:
        # A bare folder beside the file counts only if nothing else has that name.
        spec = near if near and near.origin else importlib.util.find_spec(name) or near
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    location = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return str(Path(location).resolve()) if location and Path(location).exists() else None
