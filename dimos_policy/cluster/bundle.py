"""A plugin's loose files, packed for a machine that does not share our file system."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from dimos_policy.errors import Refused
from dimos_policy.store.run_directory import JOURNAL_FILE

MAX_BYTES = 64 << 20

_NOT_THE_PLUGIN = ("pyvenv.cfg", "conda-meta", JOURNAL_FILE)


@dataclass(frozen=True)
class Bundle:
    digest: str
    files: Mapping[str, bytes]
    """By paths that start with the name of the packed file or folder."""

    def unpack(self) -> None:
        for name, data in self.files.items():
            path = unpacked(self.digest) / name
            if not path.is_file() or path.stat().st_size != len(data):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)


def unpacked(digest: str) -> Path:
    """In the worker's own temporary folder, which ends with it and which no sandbox can read."""
    return Path(tempfile.gettempdir()).resolve() / "bundles" / digest[:16]


def pack(root: Path, secrets: Mapping[str, str]) -> Bundle:
    """Hidden files, environments and runs stay behind. `secrets` are the values, by name, that must."""
    files, size, digest = {}, 0, hashlib.sha256()
    for path in _files(root, set()):
        try:
            if (size := size + path.stat().st_size) > MAX_BYTES:
                raise Refused(
                    f"{root} holds over {MAX_BYTES >> 20} MiB, which is too much to send to Ray's nodes. "
                    "Give the benchmark a folder of its own, or install it as a package on every node."
                )
            data = path.read_bytes()
        except OSError as error:
            raise Refused(f"{path} cannot be read, to send it to Ray's nodes: {error.strerror}.") from None
        if leaked := next((name for name, value in secrets.items() if value.encode() in data), None):
            raise Refused(
                f"{path} holds the value of {leaked}, and would be sent to Ray's nodes with the benchmark. "
                "Move it out of the benchmark's folder."
            )
        name = path.relative_to(root.parent).as_posix()
        files[name] = data
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(data).digest())
    return Bundle(digest.hexdigest(), files)


def _files(path: Path, above: set[Path]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        for child in sorted(path.iterdir()):
            skipped = child.name.startswith(".") or child.name in ("__pycache__", "node_modules")
            if not skipped and not any(os.path.exists(child / name) for name in _NOT_THE_PLUGIN):
                yield from _files(child, above | {path.resolve()})
