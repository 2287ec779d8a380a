"""The realtime clock: ticks pass on the wall, whether or not an action has come."""

import contextlib
import math
import time
from collections.abc import Iterator

from dimos_runtime.wire.clock import awake
from dimos_scorers.server.referee import Referee


class Clock:
    """Until it is started it does nothing, which is lockstep.

    It charges the client's time and never the simulator's. Missed ticks are simulated when the client
    next speaks: it cannot tell, and an idle world knows exactly when that was.
    """

    def __init__(self, referee: Referee) -> None:
        self.missed_ticks = 0
        self.ran_out = False
        """Whether the episode ended on a missed tick."""
        self._referee = referee
        self._period = 1 / referee.spec.control_hz
        self._tick_ends = math.inf
        self._stopped = False

    def start(self) -> None:
        if self._tick_ends == math.inf and not self._stopped:
            self._tick_ends = awake() + self._period

    def stop(self) -> None:
        self._tick_ends, self._stopped = math.inf, True

    def seconds_to_horizon(self) -> float | None:
        """None if no tick can pass by itself."""
        if self._tick_ends == math.inf or self._referee.over:
            return None
        later_ticks = self._referee.spec.horizon - self._referee.tick - 1
        return max(0.0, self._tick_ends + later_ticks * self._period - awake())

    def catch_up(self) -> None:
        """Hold for each tick that has passed."""
        now = awake()
        with self.paused():
            while self._tick_ends <= now and not self._referee.over:
                self._referee.hold()
                self.missed_ticks += 1
                self.ran_out = self._referee.over
                self._tick_ends += self._period

    def finish_tick(self) -> None:
        """An action has been applied. However long that took, the client has a whole tick for its next."""
        if self._tick_ends < math.inf:
            time.sleep(max(0.0, self._tick_ends - awake()))
            self._tick_ends = awake() + self._period

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = awake()
        yield
        self._tick_ends += awake() - began
