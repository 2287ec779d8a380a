"""The world, shared between the thread that serves the policy and those that serve DimOS's modules."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.blueprint.ending import Ending
from dimos_runtime.blueprint.link import Readings, WorldLink
from dimos_runtime.wire.clock import awake
from dimos_runtime.wire.frame import Frame
from dimos_runtime.wire.spec import WorldSpec

Moved = TypeVar("Moved")


class SharedWorld:
    """A `WorldLink`. An ending that a module's thread meets is raised in the main thread, whatever the module does.

    Unless the clock runs free, a module may step only while the policy is waiting for the blueprint.
    """

    def __init__(self, world: WorldLink, free_running: bool) -> None:
        self.woken = threading.Event()
        self.busy_seconds = 0.0
        self.turns = 0
        """Under way at this moment."""
        self.steps_begun = self.steps_ended = 0
        self.before_tick: Callable[[], None] = lambda: None
        self.after_tick: Callable[[], None] = lambda: None
        self._world = world
        self._free_running = free_running
        self._lock = threading.RLock()
        self._halt: BaseException | None = None
        self._drivers = 0

    @property
    def spec(self) -> WorldSpec:
        return self._world.spec

    @property
    def tick(self) -> int:
        with self._lock:
            return self._world.tick

    def sense(self) -> Readings:
        with self.turn():
            return self._world.sense()

    def render(self, camera: str) -> Frame:
        with self.turn():
            return self._world.render(camera)

    def step(self, action: NDArray[np.float64]) -> Readings:
        return self._advance(lambda: self._world.step(action))

    def hold(self) -> Readings | None:
        return self._advance(self._world.hold)

    def _advance(self, move: Callable[[], Moved]) -> Moved:
        with self.turn():
            if not (self._drivers or self._free_running or _in_main_thread()):
                raise RuntimeError(
                    "In lockstep the robot moves only during a policy's call. Step it before the skill "
                    "returns, or run with --clock realtime."
                )
            self.before_tick()
            readings = move()
            self.steps_begun += 1
        try:
            with self.driving() if _in_main_thread() else contextlib.nullcontext():
                self.after_tick()
        finally:
            with self._lock:
                self.steps_ended += 1
        return readings

    @contextlib.contextmanager
    def driving(self) -> Iterator[None]:
        """For the main thread: lets modules step."""
        with self.turn():
            self._drivers += 1
        try:
            yield
        finally:
            with self._lock:
                self._drivers -= 1
        self.check()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Sole use of the world and the recording."""
        with self._lock:
            self.check()
            began = awake()
            self.turns += 1
            try:
                yield
            except (Ending, SystemExit) as halt:
                if not _in_main_thread():
                    self._halt = halt
                    self.woken.set()
                raise
            finally:
                self.turns -= 1
                self.busy_seconds += 0 if self.turns else awake() - began

    def check(self) -> None:
        if (halt := self._halt) is not None:
            if _in_main_thread():
                # A client that is not a policy may go on looking at the world after the episode is over.
                self._halt = None
            raise halt

    def close(self) -> None:
        with self._lock:
            self._halt = Ending("left")


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
