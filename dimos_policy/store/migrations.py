"""The versions of the stored formats, and the one place where old data is brought up to date.

A format takes the latest version when it changes, and otherwise keeps the one that it has. A new field whose default
is true of old data needs nothing here. Any other change adds a step to `_STEPS`, and an archive to `tests/stored/`.
"""

from collections.abc import Callable
from typing import Any

VERSIONS = ("1.0", "1.1")
"""Oldest first."""

Data = dict[str, Any]


def _start_not_checked(row: Data) -> Data:
    return {"solved_at_start": None, **row}


_STEPS: dict[tuple[str, str], Callable[[Data], Data]] = {("EpisodeRow", "1.0"): _start_not_checked}
"""By the name of a format's model, and the version that the step leads from."""


def migrate(name: str, data: Data) -> Data:
    """The data as today's model takes it. Its `schema_version` stays, and tells what its writer could record."""
    for version in VERSIONS[VERSIONS.index(data["schema_version"]) :]:
        if step := _STEPS.get((name, version)):
            data = step(data)
    return data
