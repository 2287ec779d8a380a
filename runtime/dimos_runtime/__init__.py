"""All that agent-written code may read: the app, frames, recordings and the parts of a blueprint."""

from typing import TYPE_CHECKING

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.blueprint.module import Module, skill
from dimos_runtime.client.app import Dimos
from dimos_runtime.client.trial import TrialOutcome, TrialRun
from dimos_runtime.memory.reader import open_memory
from dimos_runtime.process.loading import load as _load
from dimos_runtime.robots.arm import ArmDescription
from dimos_runtime.wire.errors import RemoteError
from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec

if TYPE_CHECKING:
    from dimos_runtime.robots.blueprints import arm_blueprint
    from dimos_runtime.robots.manipulation import Manipulation
else:
    # These need scipy, which a world's Python may lack and a policy should not wait for.
    _LAZY = {"Manipulation": "manipulation", "arm_blueprint": "blueprints"}

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _load(f"{__name__}.robots.{_LAZY[name]}:{name}")


__all__ = [
    "ArmDescription",
    "Blueprint",
    "Dimos",
    "Frame",
    "Manipulation",
    "Module",
    "RemoteError",
    "TrialOutcome",
    "TrialRun",
    "WorldSpec",
    "arm_blueprint",
    "open_memory",
    "skill",
]
