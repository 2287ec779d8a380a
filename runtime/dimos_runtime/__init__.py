"""All that agent-written code may read: the app, frames, recordings and the parts of a blueprint."""

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.blueprint.module import Module, skill
from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec

__all__ = ["Blueprint", "Frame", "Module", "WorldSpec", "skill"]
