"""Asking git which revision a folder holds."""

import os
import subprocess
from pathlib import Path

import dimos_policy

# A hook that starts us sets these, and git would then describe the hook's repository.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_TIMEOUT_S = 600


class GitFailed(Exception):
    """With git's own last words."""


def git(folder: Path, *arguments: str) -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATORS}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "--no-replace-objects", "-C", str(folder), *arguments],
            env=environment | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitFailed(str(error)) from None
    if done.returncode:
        raise GitFailed(" ".join(done.stderr.decode(errors="replace").split())[-400:])
    return done.stdout


def head(folder: Path) -> str:
    """The commit of the checkout whose top is `folder`. One that merely lies within a checkout has none."""
    top, _, commit = os.fsdecode(git(folder, "rev-parse", "--show-toplevel", "HEAD")).strip().rpartition("\n")
    if not folder.samefile(top):
        raise GitFailed(f"it is only a folder within {top}")
    return commit


def changed_files(folder: Path) -> list[str]:
    status = git(folder, "status", "--porcelain", "--untracked-files=normal")
    return [line[3:] for line in status.decode(errors="replace").splitlines()]


def own_revision(package: Path = Path(dimos_policy.__file__).resolve().parent) -> str | None:  # noqa: B008
    """Our commit, with `-dirty` if the tree has changes. None if we are installed, even inside a repository."""
    try:
        commit = head(package.parent)
        git(package.parent, "ls-files", "--error-unmatch", "pyproject.toml", f"{package.name}/__init__.py")
        return f"{commit}-dirty" if changed_files(package.parent) else commit
    except GitFailed:
        return None
