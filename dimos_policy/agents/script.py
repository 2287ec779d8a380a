"""An agent with no model: it plays a `# %%` file, cell by cell."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from dimos_policy.agents.agent import Agent, AgentResult, Deadline, Limits, Prompt, StopReason, Tool
from dimos_policy.errors import Refused
from dimos_policy.store.steps import Step, ToolCall, Usage
from dimos_policy.text import read_text
from dimos_runtime.wire.clock import awake

TOOL = "python_exec"
MAX_CELLS_BYTES = 1 << 20

_MARKER = re.compile(r"^#[^\S\n]*%%(?:[^\S\n]+|(?=\[)|$)(.*)$", re.MULTILINE)
_PROSE = re.compile(r"\[(?:markdown|md)\]")
_TIMEOUT = re.compile(r"\btimeout_s=(\S*)")


@dataclass(frozen=True)
class _Turn:
    message: str
    arguments: dict[str, Any] | None
    """None for the prose that ends the file."""


class Script(Agent):
    """Sends each code cell to `python_exec`, and goes on after one fails, as a model would."""

    name: ClassVar[str] = "script"

    cells: Path

    def check(self) -> None:
        _turns(self._source(), self.cells)

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": version("dimos-policy"),
            "scripted": True,
            "cells": self.cells.name,
            "cells_sha256": hashlib.sha256(self._source().encode()).hexdigest(),
        }

    def run(self, prompt: Prompt, tools: Sequence[Tool], limits: Limits) -> AgentResult:
        deadline = Deadline(limits.cancel, awake() + limits.timeout_s)
        tool = next((tool for tool in tools if tool.name == TOOL), None)
        steps: list[Step] = []
        stop: StopReason = "answer"
        for number, turn in enumerate(_turns(self._source(), self.cells), 1):
            if deadline.passed:
                break
            if number > limits.max_turns:
                stop = "max_turns"
                break
            steps.append(_play(turn, number, tool))
            limits.on_step(steps[-1])
        if limits.cancel.is_set():
            stop = "cancelled"
        elif stop == "answer" and deadline.passed:
            stop = "timeout"
        answer = next((step.message for step in reversed(steps) if step.message), "")
        return AgentResult(steps, answer, Usage(), stop)

    def _source(self) -> str:
        return read_text(self.cells, what="cells file", max_bytes=MAX_CELLS_BYTES)


def _play(turn: _Turn, number: int, tool: Tool | None) -> Step:
    timestamp = datetime.now(UTC).isoformat()
    if turn.arguments is None:
        return Step(timestamp=timestamp, message=turn.message)
    call = ToolCall(id=f"cell_{number}", name=TOOL, arguments=turn.arguments)
    if tool is None:
        outcome = {"result": (f"This run has no tool named {TOOL}.",), "is_error": True}
    else:
        result = tool.call(turn.arguments)
        outcome = {"result": tuple(result.content), "is_error": result.is_error}
    return Step(timestamp=timestamp, message=turn.message, calls=(call.model_copy(update=outcome),))


def _turns(source: str, path: Path) -> list[_Turn]:
    """One turn for each code cell. Its message is the prose since the last one, and its own title."""
    parts = _MARKER.split(source)
    turns: list[_Turn] = []
    prose: list[str] = []
    for title, body in zip(["", *parts[1::2]], parts[::2], strict=True):
        if _PROSE.search(title):
            prose += [_PROSE.sub("", title).strip(), re.sub(r"(?m)^# ?", "", body).strip()]
            continue
        prose.append(_TIMEOUT.sub("", title).strip())
        if not body.strip():
            continue
        arguments: dict[str, Any] = {"code": body.strip("\n")}
        if timeout := _TIMEOUT.search(title):
            arguments["timeout_s"] = _seconds(timeout[1], path)
        turns.append(_Turn("\n\n".join(filter(None, prose)), arguments))
        prose = []
    if any(prose):
        turns.append(_Turn("\n\n".join(filter(None, prose)), None))
    if not turns:
        raise Refused(f"{path}: the cells file is empty. Write Python in it, with `# %%` before each cell.")
    return turns


def _seconds(text: str, path: Path) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise Refused(f"{path}: timeout_s={text} is not a positive number. Use, for example, timeout_s=120.")
    return seconds
