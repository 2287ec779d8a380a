"""Starting processes, ending them with or without warning, and clearing up after them."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None, use_errno=True)


def die_with_parent(parent: int) -> None:
    """Have the kernel kill this process when the thread that started it ends. Linux only."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def start_detached(
    command: Sequence[Any], output: Any = subprocess.DEVNULL, **options: Any
) -> subprocess.Popen[bytes]:
    """In a session of its own, which Ctrl-C does not reach. `options` are Popen's, and may replace a stream."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    return subprocess.Popen(command, start_new_session=True, **(streams | options))


def kill_group(leader: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(leader, signal.SIGKILL)


def remove_tree(folder: "str | os.PathLike[str]") -> None:
    """Remove a scratch folder, even one with locked or endlessly nested folders in it."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, "--", os.fspath(folder)], stderr=subprocess.DEVNULL, check=False)
