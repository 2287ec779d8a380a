"""The blueprint of the tabletop arm."""

from dimos_runtime.robots.arm import ArmDescription
from dimos_runtime.robots.blueprints import arm_blueprint

ARM = ArmDescription(gain=1.2, opening_per_action=0.02)
BLUEPRINT = arm_blueprint(ARM)
