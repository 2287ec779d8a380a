"""A stage that an agent drives directly: calls that end at a deadline, settling, and the verdict."""

import contextlib
import math
import socket
import threading
import time
from typing import Any

import numpy as np

from dimos_policy.agents.agent import TIME_IS_UP
from dimos_policy.episode.stage import Stage
from dimos_policy.episode.world import Verdict
from dimos_policy.errors import InfrastructureError
from dimos_policy.evaluations.cases.environments import Sim
from dimos_policy.tools.deadline import Deadline
from dimos_runtime.blueprint.link import Readings
from dimos_runtime.client.connection import Connection
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.clock import awake
from dimos_runtime.wire.codec import decode
from dimos_runtime.wire.errors import Closed, EpisodeOver, Malformed, pack_error

_POLL_S = 0.05
_WIND_DOWN_S = 2.0

Reply = tuple[tuple[str, str] | None, Any]
"""An error's type and message, or else a value."""


class _TimeUp(Exception):
    pass


class _Watched(Channel):
    def __init__(self, stage: Stage, deadline: Deadline) -> None:
        super().__init__(stage.client)
        self._stage, self._deadline = stage, deadline

    def receive(self, timeout: float | None = None) -> Any:
        while not self.ready(_POLL_S):
            self._stage.report(0)  # It raises if the blueprint has hung.
            if self._deadline.passed:
                raise _TimeUp
        return super().receive(self._stage.world.timeout_s)


class LiveRobot:
    def __init__(self, stage: Stage, deadline: Deadline) -> None:
        self.stage = stage
        self._deadline = deadline
        self._channel = _Watched(stage, deadline)
        self._connection = Connection(self._channel, stage.memory_path)
        self._turn = threading.Lock()
        self._ended: str | None = None
        self._cut_short = False
        self._lost: InfrastructureError | None = None
        self.api = self._connection.api

    def request(self, verb: str, *arguments: object) -> Reply:
        """A skill's own exception is a reply. A world or a blueprint that fails is an `InfrastructureError`."""
        # An MCP server's thread may still be in a call when the case ends.
        with self._turn:
            return self._request(verb, *arguments)

    def _request(self, verb: str, *arguments: object) -> Reply:
        if self._ended is None and self._deadline.passed:
            self._ended = TIME_IS_UP
        if self._ended is None:
            try:
                try:
                    return None, self._connection.request(verb, *arguments)
                except (Closed, Malformed):
                    self._ended = self.stage.end().detail or "The episode is over."
            except _TimeUp:
                self._ended, self._cut_short = TIME_IS_UP, True
            except InfrastructureError as error:
                # An agent may swallow this, and must still not be graded.
                self._lost, self._ended = error, str(error)
                raise
            except EpisodeOver as over:
                return (EpisodeOver.__name__, str(over)), None
            except Exception as error:  # noqa: BLE001 - The skill raised it, and the agent is told.
                return pack_error(error), None
        return (EpisodeOver.__name__, self._ended), None

    def relay(self, message: bytes) -> Reply:
        """A request of a sandboxed `Dimos`."""
        try:
            request = decode(message, self._channel.records)
        except Malformed as error:
            return ("ValueError", str(error)), None
        match request:
            case ["flush"] | ["call", str(), str(), list(), dict()]:
                return self.request(*request)
        return ("ValueError", "That is not a call."), None

    def finish(self, sim: Sim) -> Verdict:
        self._settle(sim)
        if self._lost is not None:
            raise self._lost
        if not self._cut_short:
            return self.stage.finish(settle=False)
        # A skill is still under way, and is not waited for. Once the world has gone, it ends at its next step.
        verdict = self.stage.world.finish(settle=False)
        with contextlib.suppress(OSError):
            self.stage.client.shutdown(socket.SHUT_RDWR)
        until = awake() + _WIND_DOWN_S
        while self.stage.blueprint.alive and awake() < until:
            time.sleep(0.01)
        return verdict

    def _settle(self, sim: Sim) -> None:
        """Hold until the robot is at rest, the horizon is reached, or the agent's unused time has gone."""
        dwell, still = math.ceil(sim.at_rest_s * self.stage.world.spec.control_hz), 0
        _, anchor = self.request("call", "Robot", "sense", [], {})
        while anchor is not None and still < dwell:
            _, readings = self.request("hold")
            if not readings:
                return
            if _moved(anchor, readings, sim.position) > sim.at_rest_m:
                anchor, still = readings, 0
            else:
                still += 1


def _moved(before: Readings, after: Readings, position: str | None) -> float:
    def distance(name: str) -> float:
        if name not in before or before[name].shape != after[name].shape:
            return math.inf
        # A ray that hits nothing reads as infinite, at rest too.
        old, new = (np.nan_to_num(each[name].astype(float), posinf=0, neginf=0) for each in (before, after))
        return float(np.linalg.norm(new - old))

    return max(map(distance, [position] if position else after))
