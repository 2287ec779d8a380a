"""Where Pi, its extension and a Node that can run them are."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from dimos_policy.cache import cache_dir
from dimos_policy.errors import Refused

PI_VERSION = "1.10.0"
OLDEST_NODE = (22, 19)
SETUP = "dimos-policy setup pi"


@dataclass(frozen=True)
class Node:
    path: Path
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"Node {'.'.join(map(str, self.version))} at {self.path}"


def pi_dir() -> Path:
    return cache_dir() / "pi" / PI_VERSION


def node_dir() -> Path:
    return cache_dir() / "pi" / "node"


def pi_program(root: Path) -> Path:
    return root / "node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js"


def catalogue_dir(root: Path) -> Path:
    return root / "node_modules/@earendil-works/pi-ai/dist/providers/data"


def extension_path() -> Path:
    here = Path(__file__).resolve()
    checkout = here.parents[3] / "packages/pi-code-policy-extension/index.mjs"
    return checkout if checkout.is_file() else here.parents[1] / "pi_extension.mjs"


def find_pi() -> Path:
    """The folder that holds the pinned Pi."""
    root = pi_dir()
    if not (pi_program(root).is_file() and catalogue_dir(root).is_dir()):
        raise Refused(f"Pi {PI_VERSION} is not installed in {root}. Run `{SETUP}`.")
    return root


def find_node() -> Node:
    """The Node that `setup` installed, or else the system's if it is new enough."""
    found = "there is none on PATH"
    for path in (node_dir() / "bin" / "node", shutil.which("node")):
        if path and (node := probe_node(Path(path))):
            if node.version >= OLDEST_NODE:
                return node
            found = f"found {node}"
    oldest = ".".join(map(str, OLDEST_NODE))
    raise Refused(f"Pi needs Node {oldest} or newer; {found}. Run `{SETUP}`.")


def probe_node(path: Path) -> Node | None:
    """None if `path` does not run. A version manager's shim resolves to the real program."""
    ask = "JSON.stringify([process.execPath, process.versions.node])"
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    try:
        done = subprocess.run(
            [path, "-p", ask], env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
        real, version = json.loads(done.stdout)
        return Node(Path(real), tuple(map(int, version.partition("-")[0].split("."))))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
