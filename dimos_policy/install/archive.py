"""Unpacking a tar archive into a folder of its own, and checking later that the folder is unchanged."""

import gzip
import json
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from dimos_policy.errors import Refused
from dimos_policy.install.download import file_sha256
from dimos_policy.store.files import write_files
from dimos_runtime.process.lifetime import remove_tree

_STAMP = ".dimos-policy.json"


def unpack(archive: Path, folder: Path) -> None:
    """`folder` appears only once it is whole. One process at a time may call this for it."""
    partial = folder.with_name(f"{folder.name}.partial")
    remove_tree(partial)
    partial.mkdir(parents=True)
    try:
        digests = _extract(archive, partial.resolve())
        write_files(partial, {_STAMP: json.dumps({"version": 1, "sha256": digests}).encode()})
        partial.rename(folder)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Refused(f"{archive} is not a whole tar archive: {error}. Fetch it again.") from None
    finally:
        remove_tree(partial)


def check_unchanged(folder: Path, part: Path) -> None:
    """Each file that was unpacked under `part`, which is within `folder`, must still be as it was."""
    fix = f"Delete {folder}, and it is fetched again."
    try:
        digests: dict[str, str] = json.loads((folder / _STAMP).read_bytes())["sha256"]
    except (OSError, ValueError, KeyError, TypeError):
        raise Refused(f"{folder} has no record of what was unpacked into it. {fix}") from None
    for name, digest in digests.items():
        path = folder.resolve() / name
        if path.is_relative_to(part.resolve()) and not (path.is_file() and file_sha256(path) == digest):
            raise Refused(f"{path} has changed since it was unpacked. {fix}")


def _extract(archive: Path, root: Path) -> dict[str, str]:
    """Owners and modes are dropped. Links are made last, so that no file is written through one."""
    digests, links = {}, []

    def inside(path: Path, member: tarfile.TarInfo) -> Path:
        if ".." in PurePosixPath(member.name).parts or not Path(os.path.realpath(path)).is_relative_to(root):
            raise Refused(f"{archive} is refused: its entry {member.name!r} leads outside its folder.")
        return path

    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            path = inside(root / member.name, member)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile() and (source := tar.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file)
                digests[str(path.relative_to(root))] = file_sha256(path)
            elif member.issym() or member.islnk():
                links.append(member)
            elif not member.isdir():
                raise Refused(f"{archive} is refused: its entry {member.name!r} is a device or a pipe.")
    for member in links:
        path = inside(root / member.name, member)
        target = inside((path.parent if member.issym() else root) / member.linkname, member)
        path.symlink_to(os.path.relpath(os.path.realpath(target), os.path.realpath(path.parent)))
    return digests
