"""How a world's readings and actions map onto the stock manipulation skills."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ArmDescription:
    """An arm with a parallel gripper, driven by seven numbers in [-1, 1].

    The first three offset the tool's goal from where it is now, and the next three turn it by a rotation
    vector, both in world axes. The last moves the gripper's target, and 0 leaves that target where it is.
    """

    position_reading: str = "eef_position"
    """The point between the fingertips: world x, y, z in metres."""
    quaternion_reading: str = "eef_quaternion"
    """The end effector's orientation in the world, xyzw."""
    opening_reading: str = "gripper_opening"
    """The gap between the fingers: one number, in metres."""
    joints_reading: str | None = "joint_positions"
    """The joint angles, in radians, or None if the world gives none."""
    tool_quaternion: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 1.0)
    """The tool frame, in the frame of `quaternion_reading`. Tool z approaches; fingers close along tool y."""
    metres_per_action: float = 0.05
    """The goal offset that an action of 1 asks for."""
    radians_per_action: float = 0.5
    """The goal rotation that an action of 1 asks for."""
    gain: float = 1.0
    """The multiple of the remaining error that a move asks for. Above 1 for an arm that lags its goal."""
    close_action: float = 1.0
    """The grip action that closes: 1 or -1. Its negative opens."""
    max_opening: float = 0.08
    """The widest gap between the fingers, in metres."""
    opening_per_action: float = 0.01
    """How far one tick of full grip action moves the gripper's target, in metres."""

    def __post_init__(self) -> None:
        for name in ("metres_per_action", "radians_per_action", "gain", "max_opening", "opening_per_action"):
            value = getattr(self, name)
            if not (math.isfinite(value) and value > 0):
                raise ValueError(f"ArmDescription.{name} must be positive and finite, not {value}.")
        if self.close_action not in (1, -1):
            raise ValueError(f"ArmDescription.close_action must be 1 or -1, not {self.close_action}.")
        if len(self.tool_quaternion) != 4 or not abs(math.hypot(*self.tool_quaternion) - 1) < 1e-2:
            raise ValueError(
                f"ArmDescription.tool_quaternion must be a unit xyzw quaternion, not {self.tool_quaternion}."
            )
