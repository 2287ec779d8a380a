"""What a world says about itself."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WorldSpec:
    """The task in words, the action space, the clock and the cameras."""

    instruction: str
    action_low: Sequence[float]
    action_high: Sequence[float]
    control_hz: float
    """Ticks per simulated second."""
    horizon: int
    """The most ticks that an episode may take."""
    cameras: Sequence[str] = ()
    notes: str = ""
    """What an agent should know of the actions, the readings and the frames of reference."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """Versions and digests, and under "departures" a list of departures from the protocol.

    It goes into the run's record. A policy sees it empty.
    """

    def __post_init__(self) -> None:
        low, high = tuple(map(float, self.action_low)), tuple(map(float, self.action_high))
        if len(low) != len(high) or not all(a <= b for a, b in zip(low, high, strict=True)):
            raise ValueError(
                f"WorldSpec: action_low {low} must pair with, and not exceed, action_high {high}."
            )
        if isinstance(self.control_hz, bool) or isinstance(self.horizon, bool):
            raise ValueError("WorldSpec: control_hz and horizon must be numbers, not True or False.")
        if not (math.isfinite(self.control_hz) and self.control_hz > 0):
            raise ValueError(f"WorldSpec: control_hz must be positive, not {self.control_hz}.")
        if operator.index(self.horizon) < 1:
            raise ValueError(f"WorldSpec: horizon must be at least 1 tick, not {self.horizon}.")
        if isinstance(self.cameras, str):
            raise ValueError(f"WorldSpec: cameras must be a sequence of names, such as ({self.cameras!r},).")
        object.__setattr__(self, "action_low", low)
        object.__setattr__(self, "action_high", high)
        object.__setattr__(self, "horizon", operator.index(self.horizon))
        object.__setattr__(self, "cameras", tuple(self.cameras))
