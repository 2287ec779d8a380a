"""A DimOS blueprint that needs no world, with a specimen of each thing that a policy can meet."""

import enum
import threading
import time

import numpy as np
from dimos.agents.annotation import skill
from dimos.agents.skill_result import SkillResult
from dimos.core.coordination.blueprints import autoconnect
from dimos.core.core import rpc
from dimos.core.module import Module
from dimos.core.stream import In, Out
from dimos.msgs.geometry_msgs.Pose import Pose
from dimos.msgs.geometry_msgs.PoseStamped import PoseStamped
from dimos.msgs.geometry_msgs.Twist import Twist
from dimos.msgs.nav_msgs.Odometry import Odometry
from dimos.msgs.sensor_msgs.Image import Image, ImageFormat
from dimos.msgs.sensor_msgs.JointState import JointState
from dimos.msgs.sensor_msgs.PointCloud2 import PointCloud2


class Jammed(Exception):
    pass


class Gait(enum.Enum):
    WALK = "walk"
    TROT = "trot"


class Sampler(Module):
    """Hands out specimens."""

    beacon: Out[PoseStamped]
    silent: Out[Twist]
    total = 0

    @rpc
    def start(self) -> None:
        super().start()
        threading.Thread(target=self._shine, daemon=True).start()

    def _shine(self):
        while True:
            self.beacon.publish(self.pose())
            time.sleep(0.05)

    @skill
    def add(self, amount: int, *, times: int = 1) -> int:
        """Add to the total.

        Returns the new total.
        """
        self.total += amount * times
        return self.total

    @skill
    async def greet(self, name: str = "robot") -> SkillResult:
        """Say hello."""
        return SkillResult(f"Hello, {name}.", metadata={"letters": len(name)})

    @rpc
    def echo(self, value, *more, **named):
        return value, more, named

    @rpc
    def fail(self, kind: str) -> None:
        raise {"value": ValueError, "key": KeyError, "timeout": TimeoutError, "own": Jammed}[kind]("no good")

    @rpc
    def gait(self, gait: Gait) -> str:
        return Gait(gait).name

    @rpc
    def pose(self) -> PoseStamped:
        return PoseStamped(ts=12.5, frame_id="map", position=[1, 2, 3], orientation=[0, 0, 0.6, 0.8])

    @rpc
    def twist(self) -> Twist:
        return Twist([0.5, 0, 0], [0, 0, -0.25])

    @rpc
    def odometry(self) -> Odometry:
        return Odometry(3.0, "map", "base", Pose([1, 2, 3], [0, 0, 0, 1]), self.twist())

    @rpc
    def joints(self) -> JointState:
        return JointState(ts=2.0, frame_id="arm", name=["a", "b"], position=[0.1, 0.2], velocity=[0, 1])

    @rpc
    def image(self) -> Image:
        return Image(np.arange(24, dtype=np.uint8).reshape(2, 4, 3), ImageFormat.BGR, "eye", 4.0)

    @rpc
    def cloud(self) -> PointCloud2:
        return PointCloud2.from_numpy(np.arange(12, dtype=np.float32).reshape(4, 3), "map", 5.0)

    @rpc
    def class_of(self, value) -> str:
        return type(value).__module__

    def unoffered(self):
        return "not for policies"


class Wheel(Module):
    beacon: In[PoseStamped]

    @skill
    def spin(self) -> str:
        """Say which wheel this is."""
        return self.config.instance_name


class Horn(Module):
    @skill
    def honk(self) -> str:
        """Make a noise."""
        return "toot"


SAMPLER = autoconnect(
    Sampler.blueprint(),
    Wheel.blueprint().namespace("left", expose={"beacon"}),
    Wheel.blueprint().namespace("right", expose={"beacon"}),
    Horn.blueprint().namespace("front"),
)
