"""All that agent-written code may read: the app, frames, recordings and the parts of a blueprint."""

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.blueprint.module import Module, skill
from dimos_runtime.client.app import Dimos
from dimos_runtime.client.trial import TrialOutcome, TrialRun
from dimos_runtime.memory.reader import open_memory
from dimos_runtime.wire.errors import RemoteError
from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec

__all__ = [
    "Blueprint",
    "Dimos",
    "Frame",
    "Module",
    "RemoteError",
    "TrialOutcome",
    "TrialRun",
    "WorldSpec",
    "open_memory",
    "skill",
]
