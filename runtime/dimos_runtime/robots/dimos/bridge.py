"""`Robot` and `Camera` as DimOS modules. Every DimOS blueprint is given both.

A module of yours declares `robot: Robot` to call `self.robot.step(action)`, and `readings: In[dict]` or
`color_image: In[Image]` to be sent each tick's.
"""

import functools
from collections.abc import Callable
from typing import Any

from dimos.core.core import rpc
from dimos.core.module import Module
from dimos.core.stream import Out
from dimos.msgs.sensor_msgs.CameraInfo import CameraInfo
from dimos.msgs.sensor_msgs.Image import Image, ImageFormat

from dimos_runtime.blueprint import stock
from dimos_runtime.blueprint.ending import Ending

__all__ = ["Camera", "Robot"]

DEPLOYMENT = "dimos-policy"
# DimOS takes a stamp within the first second to be missing, and puts the wall clock in its place.
_EPOCH_S = 1.0


def _forward(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def forwarded(self: "_Bridge", *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self.local, *arguments, **keywords)
        except (Ending, SystemExit):
            raise RuntimeError("The episode is over.") from None

    return rpc(forwarded)


class _Bridge(Module):  # type: ignore[misc]
    # These run beside the world's link, and not in one of DimOS's workers.
    deployment = DEPLOYMENT
    local: Any = None


class Robot(_Bridge):
    """The robot's raw sensors and actuators."""

    readings: Out[dict]

    instruction = _forward(stock.Robot.instruction)
    spec = _forward(stock.Robot.spec)
    tick = _forward(stock.Robot.tick)
    sense = _forward(stock.Robot.sense)
    step = _forward(stock.Robot.step)

    def send(self) -> None:
        self.readings.publish(self.local.sense())


class Camera(_Bridge):
    """The robot's calibrated RGB-D cameras. The streams show the first."""

    color_image: Out[Image]
    depth_image: Out[Image]
    camera_info: Out[CameraInfo]

    capture = _forward(stock.Camera.capture)

    def send(self) -> None:
        spec = self.local.robot.spec()
        for name in spec.cameras[:1]:
            frame, ts = self.local.capture(name), _EPOCH_S + self.local.robot.tick() / spec.control_hz
            (fx, _, cx), (_, fy, cy), _ = frame.intrinsics.tolist()
            info = CameraInfo.from_intrinsics(fx, fy, cx, cy, *frame.depth.shape[::-1], frame_id=name)
            info.ts = ts
            self.camera_info.publish(info)
            self.depth_image.publish(Image(frame.depth, ImageFormat.DEPTH, name, ts))
            self.color_image.publish(Image(frame.rgb, ImageFormat.RGB, name, ts))
