"""Another project's files: a download of known digest, a tar archive, or its source at one commit."""

import gzip
import http.client
import io
import json
import os
import re
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.evaluations.adapters.revision import GitFailed, changed_files, git, head
from dimos_policy.progress import Progress
from dimos_policy.store.files import file_sha256, write_files
from dimos_runtime.process.lifetime import remove_tree

_MIB = 1 << 20
_TIMEOUT_S = 60
_FRUITLESS_TRIES, _PAUSE_S = 3, 0.5
_STAMP = ".dimos-policy.json"


def download(url: str, path: Path, sha256: str, progress: Progress) -> None:
    """`path` appears only once it is whole and has this digest. One process at a time may call this for it."""
    part = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    with part.open("ab") as file:
        progress(f"{'Resuming' if file.tell() else 'Downloading'} {url}")
        fruitless, most = 0, file.tell()
        while (problem := _fetch_rest(url, file, progress)) is not None:
            fruitless = 0 if file.tell() > most else fruitless + 1
            most = max(most, file.tell())
            if fruitless == _FRUITLESS_TRIES:
                raise InfrastructureError(
                    f"{url} could not be downloaded: {problem}. {file.tell():,} bytes are kept in {part}, "
                    "and the same command goes on from there."
                )
            time.sleep(_PAUSE_S * fruitless)
        file.flush()
        os.fsync(file.fileno())
    if (found := file_sha256(part)) != sha256:
        part.unlink()
        raise Refused(
            f"{url} arrived with SHA-256 {found}, and must have {sha256}. It was deleted. Try again: "
            "if the same digest comes back, its publisher has changed the file."
        )
    part.replace(path)


def _fetch_rest(url: str, file: IO[bytes], progress: Progress) -> str | None:
    """Why the file is not yet whole. A fault of the disk is raised."""
    request = urllib.request.Request(url, headers={"Range": f"bytes={file.tell()}-"} if file.tell() else {})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_S)
    except urllib.error.HTTPError as error:
        error.close()
        # There is nothing past what we hold. The digest says whether that is the file.
        return None if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE else str(error)
    except (OSError, http.client.HTTPException) as error:
        return str(getattr(error, "reason", error))
    with response:
        # A server may ignore the range, or start earlier than it was asked to.
        sent_from = re.match(r"bytes (\d+)-\d+/(\d*)", response.headers.get("Content-Range", ""))
        start = int(sent_from[1]) if sent_from else 0
        if start > file.tell():
            return "the server sent another part than was asked for"
        file.truncate(start)
        file.seek(start)
        size = int(sent_from[2]) if sent_from and sent_from[2] else start + (response.length or 0)
        with progress.bar("MiB", size // _MIB, start // _MIB) as advance:
            while True:
                try:
                    chunk = response.read1(_MIB)
                except (OSError, http.client.HTTPException) as error:
                    return str(error) or type(error).__name__
                if not chunk:
                    return "the connection closed early" if file.tell() < size else None
                before = file.tell() // _MIB
                file.write(chunk)
                if file.tell() // _MIB > before:
                    advance()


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
