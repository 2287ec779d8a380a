"""Fetching a large file of known digest. A download that is cut off goes on from where it stopped."""

import hashlib
import http.client
import os
import re
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import IO

from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.progress import Progress

_MIB = 1 << 20
_TIMEOUT_S = 60
_FRUITLESS_TRIES, _PAUSE_S = 3, 0.5


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
