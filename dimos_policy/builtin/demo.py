"""The whole loop with no key and no Node: a scripted agent on `tabletop`'s first task."""

import itertools
import re
from pathlib import Path
from typing import Any

from dimos_policy.store.run_directory import JOURNAL_FILE, partial_of, read_run_record

DEMO: dict[str, Any] = {
    "tasks": "lift",
    "agent": "script",
    "agent_settings": {"cells": Path(__file__).with_name("demo_cells.txt")},
}
"""Arguments of `evaluate`, for `tabletop`."""


def demo_output(resume: bool) -> Path:
    return (_latest_output() if resume else None) or _unused_output()


def _latest_output() -> Path | None:
    """Of the demos that were not completed, or else of all."""
    folders = [journal.parent for journal in Path("runs").glob(f"demo*/{JOURNAL_FILE}")]
    demos = [folder for folder in folders if re.fullmatch(r"demo(-\d+)?(\.partial)?", folder.name)]
    unfinished = [each for each in demos if each.suffix or read_run_record(each).status != "completed"]
    latest = max(unfinished or demos, key=lambda each: (each / JOURNAL_FILE).stat().st_mtime, default=None)
    return latest and latest.with_suffix("")


def _unused_output() -> Path:
    paths = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists() and not partial_of(path).exists())
