"""A blueprint's view of its world."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec

Readings = dict[str, NDArray[np.float64]]


class WorldLink(Protocol):
    """All that a real robot's software would have: sensors and actuators, with no reset and no score."""

    @property
    def spec(self) -> WorldSpec: ...

    @property
    def tick(self) -> int: ...

    def sense(self) -> Readings: ...

    def step(self, action: NDArray[np.float64]) -> Readings: ...

    def hold(self) -> Readings | None:
        """One tick of the action that means "stay". None if the episode is over."""

    def render(self, camera: str) -> Frame: ...
