"""The blueprint of the tabletop arm."""

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.robots.arm import ArmDescription
from dimos_runtime.robots.manipulation import Manipulation

ARM = ArmDescription(gain=1.2, opening_per_action=0.02)
BLUEPRINT = Blueprint(Manipulation(ARM))
