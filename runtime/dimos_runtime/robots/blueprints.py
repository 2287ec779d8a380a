"""The stock blueprint of any arm with a parallel gripper."""

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.robots.arm import ArmDescription
from dimos_runtime.robots.handling import Handling
from dimos_runtime.robots.manipulation import Manipulation
from dimos_runtime.robots.perception import Perception


def arm_blueprint(arm: ArmDescription) -> Blueprint:
    """Every stock skill, for the arm that `arm` describes."""
    return Blueprint(Perception(), Handling(), Manipulation(arm))
