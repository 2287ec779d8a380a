"""The world as a blueprint's process reaches it, with all that passes recorded."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.blueprint.ending import Ending
from dimos_runtime.blueprint.link import Readings
from dimos_runtime.blueprint.recorder import Recorder
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.errors import Closed, Malformed
from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec


class RemoteWorld:
    """A `WorldLink`. Each camera renders at most once a tick, however often it is asked."""

    def __init__(
        self, channel: Channel, spec: WorldSpec, recorder: Recorder, timeout: float, beat: Callable[[], None]
    ) -> None:
        self.spec = spec
        self.tick = 0
        self._channel = channel
        self._recorder = recorder
        self._timeout = timeout
        self._beat = beat
        self._over = False
        self._frames: dict[str, Frame] = {}
        self._readings: Readings = {}
        self._advance("sense", None)

    def sense(self) -> Readings:
        return {name: value.copy() for name, value in self._readings.items()}

    def step(self, action: NDArray[np.float64]) -> Readings:
        if not self._over:
            self._advance("step", action)
        if self._over:
            raise Ending("over")
        return self.sense()

    def render(self, camera: str) -> Frame:
        if camera not in self._frames:
            self._frames[camera] = self._ask("render", camera)
            self._record(self._recorder.frame, camera, self._frames[camera])
        return copy.deepcopy(self._frames[camera])

    def _advance(self, verb: str, action: NDArray[np.float64] | None) -> None:
        self.tick, self._over, self._readings = self._ask(verb, action)
        self._frames.clear()
        self._record(self._recorder.tick, action, self._readings)

    def _record(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            write(self.tick, *arguments)
        except Exception as error:
            # As an `Exception` it would pass through the skill to the policy, and be booked against it.
            raise SystemExit(f"The recording could not be written: {error}") from error

    def _ask(self, verb: str, argument: object) -> Any:
        self._beat()
        try:
            self._channel.send([verb, argument], self._timeout)
            return self._channel.receive(self._timeout)
        except TimeoutError:
            raise Ending("world_lost", f"did not finish a {verb} within {self._timeout:g} s") from None
        except (Closed, Malformed):
            raise Ending("world_lost", f"failed during a {verb}") from None
