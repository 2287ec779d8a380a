"""A world and a blueprint, freshly forked for one episode. It runs with or without a policy."""

import contextlib
import dataclasses
import math
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dimos_policy.episode.machine import check_machine, check_room
from dimos_policy.episode.rules import (
    DEFAULT_TIMEOUT_S,
    MAX_RECORDED_BYTES,
    max_calls,
    skill_cpu_s,
    wall_limit_s,
)
from dimos_policy.episode.task import Task
from dimos_policy.episode.world import Verdict, WorldProcess, open_world
from dimos_policy.errors import InfrastructureError
from dimos_policy.jobs.template import Child, read_output
from dimos_policy.jobs.template_cache import warm
from dimos_runtime.blueprint.ending import Reason
from dimos_runtime.client.app import Dimos
from dimos_runtime.client.connection import Connection
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.clock import awake
from dimos_runtime.wire.errors import Closed, Malformed

_SILENCE_MARGIN_S = 5.0
_CPU_MARGIN_S = 1.0
_BUSY_S = 0.2


@dataclass(frozen=True)
class Report:
    """The blueprint's account of how its client's turn ended."""

    reason: Reason
    detail: str | None
    calls: list[dict[str, Any]]


@dataclass(eq=False)
class Stage:
    """`client` is the one socket to the blueprint: hand it to a policy, or call `connect()`."""

    world: WorldProcess
    blueprint: Child
    client: socket.socket
    memory_path: Path
    _control: Channel
    _heartbeat: int
    _last_heard: float = dataclasses.field(default_factory=awake)
    _last_cpu: float = 0.0
    _cpu_limit: float = math.inf
    _report: Report | None = None

    def connect(self) -> Dimos:
        """Drive the stage from this process. Calls raise `EpisodeOver` once it is."""
        return Dimos(Connection(Channel(self.client), self.memory_path))

    def report(self, wait_s: float) -> Report | None:
        """None while the blueprint is still serving."""
        if self._report is None and (message := self._receive(wait_s)) is not None:
            self._report = Report(**message)
            if self._report.reason == "world_lost":
                raise self.world.lost(str(self._report.detail))
        return self._report

    def end(self) -> Report:
        """Cut the client off, and wait for the blueprint to finish its call and its recording."""
        with contextlib.suppress(OSError):
            self.client.shutdown(socket.SHUT_RDWR)
        while (report := self.report(1.0)) is None:
            pass
        return report

    def abandon(self, reason: Reason, detail: str) -> None:
        """Stop a blueprint that its client has left unable to report."""
        self.blueprint.stop()
        self._report = Report(reason, detail, [])

    def finish(self, settle: bool) -> Verdict:
        self.end()
        return self.world.finish(settle)

    def await_start(self, cpu_limit: float) -> None:
        while not self._control.ready(0.5):
            self._check_heartbeat()
        if self.report(0) is not None:
            raise self._lost("ended before its client started")
        self._cpu_limit = cpu_limit

    def _receive(self, wait_s: float) -> Any:
        if not self._control.ready(wait_s):
            self._check_heartbeat()
            return None
        try:
            return self._control.receive(self.world.timeout_s)
        except (Closed, Malformed, TimeoutError):
            raise self._lost("failed") from None

    def _check_heartbeat(self) -> None:
        cpu_seconds = self.blueprint.cpu_seconds()
        with contextlib.suppress(BlockingIOError):
            if os.read(self._heartbeat, 1 << 16):
                self._last_heard = awake()
        if cpu_seconds is None:
            if not self._control.ready(0):
                raise self._lost("died")
        elif cpu_seconds > self._cpu_limit + _CPU_MARGIN_S:
            # A skill is deep in compiled code, where the blueprint cannot stop it. That earns no retry.
            detail = f"The policy's skill calls used more than {self._cpu_limit:g} s of CPU."
            self.abandon("timed_out", detail)
        elif math.isfinite(self._cpu_limit) and cpu_seconds > self._last_cpu + _BUSY_S:
            self._last_heard, self._last_cpu = awake(), cpu_seconds
        elif awake() - self._last_heard > self.world.timeout_s + _SILENCE_MARGIN_S:
            raise self._lost(f"did not answer within {self.world.timeout_s:g} s")

    def _lost(self, what: str) -> InfrastructureError:
        check_room(self.memory_path.parent)  # It ends if it cannot write its recording.
        return InfrastructureError(f"The blueprint {what}.", read_output(self.blueprint.output))


@contextlib.contextmanager
def open_stage(task: Task, seed: int, memory: Path, policy_timeout_s: float | None = None) -> Iterator[Stage]:
    """Record to `memory`. Without `policy_timeout_s` the client is not a policy, and may think for ever."""
    check_machine(policy_timeout_s or DEFAULT_TIMEOUT_S, memory.parent)
    template = warm(task.blueprint_recipe())
    cpu_limit = math.inf if policy_timeout_s is None else skill_cpu_s(policy_timeout_s)
    with contextlib.ExitStack() as stack:
        world = stack.enter_context(open_world(task, seed))
        control, their_control = map(stack.enter_context, socket.socketpair())
        client, their_client = map(stack.enter_context, socket.socketpair())
        heartbeat, their_heartbeat = map(stack.enter_context, socket.socketpair())
        heartbeat.setblocking(False)
        arguments = {
            "spec": dataclasses.replace(world.spec, provenance={}),
            "memory": str(memory),
            "call_timeout": task.call_timeout_s,
            "max_calls": max_calls(world.spec.horizon),
            "max_recorded_bytes": MAX_RECORDED_BYTES,
            "patience": None if policy_timeout_s is None else wall_limit_s(policy_timeout_s),
            "cpu_seconds": cpu_limit,
        }
        theirs = (their_control, world.link.socket, their_client, their_heartbeat)
        blueprint = template.fork(arguments, [end.fileno() for end in theirs])
        stack.callback(blueprint.close)
        for end in theirs:
            # A policy never sees its socket close, so it cannot act on the episode's end before it is killed.
            if end is not their_client or policy_timeout_s is None:
                end.close()
        stage = Stage(world, blueprint, client, memory, Channel(control), heartbeat.fileno())
        stage.await_start(cpu_limit)
        yield stage
