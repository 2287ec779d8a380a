"""Temporary folders that go even if the command is killed."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dimos_runtime.process.lifetime import remove_tree, start_detached

# Its input ends when we do. Our other processes then take a moment to stop writing.
_SWEEPER = 'read _; sleep 0.5; chmod -R u+rwX -- "$0"; rm -rf -- "$0"'
# A Unix socket's path takes about 100 bytes at most.
_MAX_SOCKET_FOLDER = 50


@contextlib.contextmanager
def swept_folder(for_sockets: bool = False) -> Iterator[Path]:
    """A shell stands by to remove it. A job needs none, since its worker removes all of its `TMPDIR`."""
    too_long = for_sockets and len(tempfile.gettempdir()) >= _MAX_SOCKET_FOLDER
    folder = Path(tempfile.mkdtemp(prefix="dimos-policy-", dir="/tmp" if too_long else None)).resolve()
    command = ["/bin/sh", "-c", _SWEEPER, folder]
    path = os.pathsep.join([os.defpath, os.environ.get("PATH", os.defpath)])
    with start_detached(command, stdin=subprocess.PIPE, env={"PATH": path}) as sweeper:
        try:
            yield folder
        finally:
            remove_tree(folder)
            sweeper.kill()
