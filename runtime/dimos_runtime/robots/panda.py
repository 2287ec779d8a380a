"""The blueprint of LIBERO's Franka Panda."""

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.robots.arm import ArmDescription
from dimos_runtime.robots.manipulation import Manipulation

# The Panda's controller covers about a quarter of the way to its goal in a tick.
ARM = ArmDescription(gain=2.0)
BLUEPRINT = Blueprint(Manipulation(ARM))
