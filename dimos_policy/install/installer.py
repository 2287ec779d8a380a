"""What every installer shares: filling a folder of the cache, and telling `doctor` what is there."""

import fcntl
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dimos_policy.errors import InfrastructureError


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    """What was found, or what is missing."""
    needed_for: str
    fix: str = ""
    """The command or step that supplies it."""


@contextmanager
def cache_lock(folder: Path, progress: Callable[[str], None]) -> Iterator[None]:
    """Another process may have filled it during the wait, so look again once inside."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress(f"Waiting for another command to finish with {folder}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise InfrastructureError(
            f"Cannot fill {folder}: {error}. Set DIMOS_POLICY_CACHE to a writable folder with free space."
        ) from None


def run_step(command: Sequence[str | Path], cwd: Path | None = None) -> tuple[int, str]:
    """Its exit code, and the last lines that it printed."""
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    return done.returncode, "\n".join((done.stdout + done.stderr).strip().splitlines()[-20:])
