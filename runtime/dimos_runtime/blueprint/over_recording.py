"""A blueprint whose modules work on a recording, with no robot."""

import inspect
import sys
from collections.abc import Sequence

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.memory.runtime_map import MappedMemory
from dimos_runtime.process import watch
from dimos_runtime.process.loading import load


def over_recording(targets: Sequence[str], import_path: Sequence[str], recording: str) -> Blueprint:
    """Each target is a `Module` class. One whose constructor has a `memory` parameter is given the recording."""
    sys.path.extend(import_path)
    if watch.current:
        watch.current.ignore(recording)  # It is the case's, and no part of the blueprint.
    memory = MappedMemory(recording)
    modules = [
        kind(memory=memory) if "memory" in inspect.signature(kind).parameters else kind()
        for kind in map(load, targets)
    ]
    return Blueprint(*modules)
