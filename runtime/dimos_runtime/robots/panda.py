"""The blueprint of LIBERO's Franka Panda."""

from dimos_runtime.robots.arm import ArmDescription
from dimos_runtime.robots.blueprints import arm_blueprint

# The Panda's controller covers about a quarter of the way to its goal in a tick.
ARM = ArmDescription(gain=2.0)
BLUEPRINT = arm_blueprint(ARM)
