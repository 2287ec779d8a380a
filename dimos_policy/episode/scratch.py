"""Scratch folders for agent-written code, and their quota."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dimos_policy.episode.rules import MAX_SCRATCH_BYTES, MAX_SCRATCH_ENTRIES
from dimos_runtime.process.lifetime import remove_tree


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """For a job. The command's own process uses `swept_folder`."""
    folder = Path(tempfile.mkdtemp(prefix="dimos-policy-")).resolve()
    try:
        yield folder
    finally:
        remove_tree(folder)


def over_quota(folder: Path, pid: int | None = None) -> str | None:
    """How the folder breaks its quota. Files that the process has removed but holds open count too."""
    return _measure(folder, pid)[1]


def scratch_bytes(folder: Path, pid: int | None = None) -> int:
    """How much of its quota is used."""
    return _measure(folder, pid)[0]


def _measure(folder: Path, pid: int | None) -> tuple[int, str | None]:
    size, entries, pending = _hidden_bytes(pid), 0, [str(folder)]
    while pending and size < MAX_SCRATCH_BYTES:
        try:
            with os.scandir(pending.pop()) as listing:
                for entry in listing:
                    if (entries := entries + 1) > MAX_SCRATCH_ENTRIES:
                        return size, f"more than {MAX_SCRATCH_ENTRIES:,} files"
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    else:
                        with contextlib.suppress(FileNotFoundError):
                            size += entry.stat(follow_symlinks=False).st_size
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return size, "a folder that cannot be measured"
    return size, f"{MAX_SCRATCH_BYTES >> 20} MiB or more" if size >= MAX_SCRATCH_BYTES else None


def _hidden_bytes(pid: int | None) -> int:
    sizes = {}
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as listing:
        for entry in listing:
            with contextlib.suppress(OSError):
                status = entry.stat()
                if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                    sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
