"""Writing files so that a crash leaves the old or the new, and reading versioned ones back."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dimos_policy.errors import Refused, invalid
from dimos_policy.text import read_json

Model = TypeVar("Model", bound=BaseModel)

_MAX_RECORD_BYTES = 64 << 20


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """On return, every file is whole and on disk. Names may hold slashes."""
    changed: set[Path] = set()
    for name, data in files.items():
        path = folder / name
        changed.update(parent.parent for parent in path.parents if not parent.exists())
        changed.add(path.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.draft")
        try:
            # In a stranger's run, a link may lie under this name.
            draft.unlink(missing_ok=True)
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    for each in changed:
        sync_folder(each)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def dump_record(record: BaseModel) -> bytes:
    return record.model_dump_json(indent=2).encode() + b"\n"


def read_record(path: Path, model: type[Model], what: str) -> Model:
    """A stored JSON record, refused by name if it is damaged or of a newer format."""
    data = read_json(path, what=what, max_bytes=_MAX_RECORD_BYTES)
    check_version(path, data, model.model_fields["schema_version"].default)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise invalid(str(path), error) from None


def check_version(path: Path, data: Any, supported: str) -> None:
    found = data.get("schema_version") if isinstance(data, dict) else None
    if found is None:
        raise Refused(f'{path} has no "schema_version". This release reads version "{supported}".')
    if found != supported:
        raise Refused(
            f'{path} has schema_version {found!r:.40}, and this release reads "{supported}". '
            "If a newer release wrote it, upgrade dimos-policy."
        )
