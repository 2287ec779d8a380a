"""The whole loop with no key and no Node: a scripted agent on `tabletop`'s first task."""

import itertools
from pathlib import Path

from dimos_policy.evaluations.run import Request
from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.store.run_directory import partial_of


def demo_request(output: Path | None, settings: RunSettings) -> Request:
    cells = Path(__file__).with_name("demo_cells.txt")
    return Request(
        "tabletop", output or _unused_output(), "script", {"cells": cells}, {"tasks": "lift"}, settings
    )


def _unused_output() -> Path:
    paths = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists() and not partial_of(path).exists())
