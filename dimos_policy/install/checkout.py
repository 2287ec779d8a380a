"""Another project's source at one commit."""

import io
import tarfile
from pathlib import Path

from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.evaluations.adapters.revision import GitFailed, changed_files, git, head
from dimos_runtime.process.lifetime import remove_tree


def fetch_checkout(url: str, commit: str, folder: Path) -> None:
    """`folder` appears only once it is whole. One process at a time may call this for it."""
    partial = folder.with_name(f"{folder.name}.partial")
    remove_tree(partial)
    partial.mkdir(parents=True)
    try:
        git(partial, "init", "--quiet")
        git(partial, "fetch", "--quiet", "--depth", "1", url, commit)
        git(partial, "checkout", "--quiet", "--detach", commit)
        partial.rename(folder)
    except GitFailed as error:
        raise InfrastructureError(
            f"{url} could not be fetched: {error}\nTry again, or give a checkout of it with --source."
        ) from None
    finally:
        remove_tree(partial)


def read_checkout(folder: Path, commit: str, package: str) -> dict[str, bytes]:
    """The package's files, by path. A checkout that is dirty, or at another commit, is refused.

    They are read from the commit itself, so neither a file that git ignores nor a later edit is among them.
    """
    try:
        if (found := head(folder)) != commit:
            raise Refused(
                f"{folder} is at commit {found:.12}, and must be at {commit:.12}. "
                f"Run `git -C {folder} checkout {commit}`."
            )
        if changed := changed_files(folder):
            listed = ", ".join(changed[:5]) + (f" and {len(changed) - 5} more" if changed[5:] else "")
            raise Refused(
                f"{folder} is dirty: {listed}. The benchmark's code must be unmodified. "
                f"Run `git -C {folder} stash --include-untracked`, or use a fresh clone."
            )
        packed = git(folder, "-c", "core.autocrlf=false", "archive", "--format=tar", commit, package)
    except GitFailed as error:
        raise Refused(
            f"{folder} is not a git checkout that can be read ({error}). Use a fresh clone."
        ) from None
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        return {each.name: file.read() for each in tar if each.isfile() and (file := tar.extractfile(each))}
