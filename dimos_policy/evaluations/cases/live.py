"""A stage that an agent drives directly: its skills as tools, calls that end at a deadline, and the verdict."""

import ast
import contextlib
import dataclasses
import json
import math
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dimos_policy.agents.agent import TIME_IS_UP, Deadline, Tool, ToolResult
from dimos_policy.agents.cases.encoding import picture
from dimos_policy.episode.source import locate
from dimos_policy.episode.stage import Stage
from dimos_policy.episode.task import Task
from dimos_policy.episode.world import Verdict
from dimos_policy.errors import InfrastructureError
from dimos_policy.evaluations.cases.environments import Sim
from dimos_policy.evaluations.cases.guides import signature
from dimos_policy.evaluations.policies.benchmark import Benchmark, make_task
from dimos_policy.store.steps import Image
from dimos_policy.tools.kernel import MAX_CHARACTERS, MAX_IMAGES
from dimos_runtime.blueprint.link import Readings
from dimos_runtime.client.connection import Connection
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.clock import awake
from dimos_runtime.wire.codec import decode
from dimos_runtime.wire.errors import Closed, EpisodeOver, Malformed, pack_error
from dimos_runtime.wire.frame import Frame

_POLL_S = 0.05
_WIND_DOWN_S = 2.0

Reply = tuple[tuple[str, str] | None, Any]
"""An error's type and message, or else a value."""
Call = Callable[[str, str, Mapping[str, Any]], Reply]
"""Given a module's name, a method's, and the arguments."""

_SCALARS = {"bool": "boolean", "int": "integer", "float": "number", "str": "string", "None": "null"}
_SEQUENCES = ("list", "tuple", "Sequence", "NDArray", "ArrayLike")
_MAX_ARRAY_ITEMS = 1 << 16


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


def skill_names(api: Mapping[str, Any]) -> list[str]:
    methods = (each for module in api["modules"].values() for each in module["methods"].items())
    return [name for name, method in methods if method["offer"] == "skill"]


def skill_tools(api: Mapping[str, Any], call: Call) -> list[Tool]:
    """For a model's own tool calls, so a result is cut to what it can read."""

    def shortened(tool: Tool, arguments: Mapping[str, Any]) -> ToolResult:
        result = tool.call(arguments)
        text, *images = result.content
        if isinstance(text, str) and len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]} [cut from {len(text):,} characters]"
        return ToolResult([text, *images], result.is_error)

    names = skill_names(api)
    tools = (tool for tool in method_tools(api, call) if tool.name in names)
    return [dataclasses.replace(tool, call=partial(shortened, tool)) for tool in tools]


def method_tools(api: Mapping[str, Any], call: Call) -> list[Tool]:
    """Skills by their names, and every other offered method as `Module.method`."""
    tools = []
    for module, described in api["modules"].items():
        for name, method in described["methods"].items():
            named = [each for each in method["parameters"] if not each["kind"].startswith("VAR_")]
            properties = {each["name"]: _schema(ast.parse(each["type"], mode="eval").body) for each in named}
            required = [each["name"] for each in named if each["default"] is None]
            parameters = {"type": "object", "properties": properties, "required": required}
            title = name if method["offer"] == "skill" else f"{module}.{name}"
            description = f"{signature(title, method)}\n{method['doc']}".strip()
            tools.append(Tool(title, description, parameters, partial(_call, call, module, name)))
    return tools


def modules_task(modules: Sequence[str], recording: Path, folder: Path) -> Task:
    """A stage with no robot, whose blueprint is written in `folder`."""
    sources = [locate(module, Path.cwd(), "module") for module in modules]
    homes = [str(Path(source.location).parent) for source in sources if source.location]
    file = folder / "blueprint" / "modules_over_recording.py"
    file.parent.mkdir(exist_ok=True)
    # Every case's blueprint must be the same code, so a link says which recording is this one's.
    file.with_name("recording").symlink_to(recording)
    file.write_text(
        "from pathlib import Path\n"
        "from dimos_runtime.blueprint.over_recording import over_recording\n"
        "RECORDING = str(Path(__file__).with_name('recording').readlink())\n"
        f"BLUEPRINT = over_recording({[each.target for each in sources]!a}, {homes!a}, RECORDING)\n"
    )
    world = "dimos_scorers.worlds.empty:Empty"
    benchmark = Benchmark("modules", world, ["recording"], blueprint=f"{file}:BLUEPRINT")
    return make_task(benchmark, "recording", {}, None)


def _call(call: Call, module: str, name: str, arguments: Mapping[str, Any]) -> ToolResult:
    error, value = call(module, name, arguments)
    if error is not None:
        return ToolResult([": ".join(error)], True)
    images: list[Image] = []
    plain = _plain(value, images)
    return ToolResult([plain if isinstance(plain, str) and plain else json.dumps(plain), *images])


def _plain(value: Any, images: list[Image]) -> Any:
    if isinstance(value, Frame):
        if len(images) < MAX_IMAGES:
            images.append(picture(value.rgb))
        return {"image": repr(value), "intrinsics": value.intrinsics.tolist(), "pose": value.pose.tolist()}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist(), images) if value.size <= _MAX_ARRAY_ITEMS else f"<array {value.shape}>"
    if dataclasses.is_dataclass(value):
        return _plain(vars(value), images)
    if isinstance(value, dict):
        return {str(key): _plain(item, images) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, images) for item in value]
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else None
    return f"<{len(value)} bytes>" if isinstance(value, bytes) else value


def _schema(annotation: ast.expr) -> dict[str, Any]:
    """What JSON cannot say is left open, and the skill itself answers a wrong value."""
    if isinstance(annotation, ast.BinOp):
        return {"anyOf": [_schema(annotation.left), _schema(annotation.right)]}
    inner = annotation.slice if isinstance(annotation, ast.Subscript) else None
    name = ast.unparse(annotation).partition("[")[0]
    parts = inner.elts if isinstance(inner, ast.Tuple) else [inner] if inner else []
    if name == "Literal":
        return {"enum": [part.value for part in parts if isinstance(part, ast.Constant)]}
    if name in _SEQUENCES:
        kinds = {ast.unparse(part) for part in parts} - {"..."}
        return {"type": "array", "items": _schema(parts[0]) if len(kinds) == 1 else {}}
    if name in ("dict", "Mapping"):
        return {"type": "object"}
    return {"type": _SCALARS[name]} if name in _SCALARS else {}
