"""The blueprint of the apartment's base."""

from dimos_runtime.blueprint.blueprint import Blueprint
from dimos_runtime.robots.navigation.base import BaseDescription
from dimos_runtime.robots.navigation.skills import Navigation

BASE = BaseDescription(radius=0.2, speed=1.0, turn_rate=2.0, lidar_range=5.0)
BLUEPRINT = Blueprint(Navigation(BASE))
