"""Worlds and scorers: the privileged side, which agent-written code cannot read."""

from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec
from dimos_scorers.world import Diverged, Score, World

__all__ = ["Diverged", "Frame", "Score", "World", "WorldSpec"]
