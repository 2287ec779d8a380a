"""`plugin new`: a small benchmark, as a package to install and then make one's own."""

import importlib.metadata
import keyword
import re
import sys
from pathlib import Path
from string import Template

from dimos_policy.episode.sandbox import ENTRY_POINTS
from dimos_policy.episode.source import find_top_level
from dimos_policy.errors import Refused, refusing_os_errors
from dimos_policy.store.run_directory import partial_of
from dimos_runtime.process.lifetime import remove_tree

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_TEMPLATES = Path(__file__).with_name("scaffold_files")
_FILES = (
    "pyproject.toml",
    "$package/__init__.py",
    "$package/benchmark.py",
    "$package/world.py",
    "$package/skills.py",
    "policy.py",
    "tests/test_benchmark.py",
)


def write_plugin(name: str, folder: Path) -> list[str]:
    """The paths written, relative to `folder`. Either all appear or none does."""
    values = {"name": name, "package": _package(name)}
    paths = [Template(path).substitute(values) for path in _FILES]
    folder = folder.resolve()
    staging = partial_of(folder)
    with refusing_os_errors(f"{folder} cannot be written", "Name another with --output."):
        for taken in (folder, staging):
            if taken.exists() and (not taken.is_dir() or any(taken.iterdir())):
                raise Refused(f"{taken} exists and is not an empty folder. Name another with --output.")
        try:
            for path in paths:
                text = (_TEMPLATES / f"{Path(path).name}.txt").read_text("utf-8")
                (staging / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / path).write_text(Template(text).substitute(values), "utf-8")
            # Entry by entry, since the folder may be the one that the user's shell stands in.
            folder.mkdir(exist_ok=True)
            for entry in list(staging.iterdir()):
                entry.rename(folder / entry.name)
        finally:
            remove_tree(staging)
    return paths


def _package(name: str) -> str:
    package = name.replace("-", "_")
    if not _NAME.fullmatch(name) or len(name) > 64 or keyword.iskeyword(package):
        raise Refused(
            f"{name!r:.80} cannot name a plugin. Use up to 64 lower-case letters, digits and '-', as in my-bench."
        )
    if name in importlib.metadata.entry_points(group=ENTRY_POINTS).names:
        raise Refused(f"A benchmark named {name} is already installed. Choose another name.")
    location = find_top_level(package)
    # An empty folder of that name, in the current one, imports as a package too.
    installed = location is not None and Path(location) != Path(package).resolve()
    if installed or package in {*sys.stdlib_module_names, "policy", "tests", "dimos"}:
        raise Refused(f"A package named {package} would clash with another module. Try {name}-bench.")
    return package
