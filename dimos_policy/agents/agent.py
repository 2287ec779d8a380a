"""What every agent is: `run(prompt, tools, limits) -> AgentResult`."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, get_args

from dimos_policy.store.records import Settings
from dimos_policy.store.steps import Content, Step, Usage
from dimos_runtime.wire.clock import awake

StopReason = Literal[
    "answer", "max_turns", "max_cost", "timeout", "refusal", "output_limit", "malformed_reply", "cancelled", "error"
]  # fmt: skip

LAPSES = {
    "refusal": "The model refused, or its reply was filtered.",
    "output_limit": "The model's reply was cut off at the limit on output tokens.",
    "malformed_reply": "The model's reply held neither an answer nor a tool call that could be read.",
}
"""The stop reasons of a model that gave no answer by its own doing. What it did before is still scored."""

TIME_IS_UP = "The time for this session is up."


@dataclass(frozen=True)
class Prompt:
    system: str
    content: Sequence[Content]


@dataclass(frozen=True)
class ToolResult:
    content: Sequence[Content]
    is_error: bool = False


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema of the arguments."""
    call: Callable[[Mapping[str, Any]], ToolResult]
    """Blocks until done, within its own deadline. If it raises, the agent's run ends and re-raises."""


@dataclass(frozen=True)
class Limits:
    timeout_s: float
    max_turns: int
    max_cost_usd: float
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set from another thread to end the run at once."""
    on_step: Callable[[Step], None] = lambda step: None
    """Told of each finished step, so that it survives a crash."""
    on_usage: Callable[[Usage], None] = lambda usage: None
    """Told of each model call's usage as soon as it is known, before the call's tools run."""
    on_exchange: Callable[[Mapping[str, Any]], None] | None = None
    """If set, told of each request to the provider and its response, as they were sent, less any key."""
    on_wait: Callable[[float, str], None] = lambda seconds, why: None
    """Told before the agent waits for its provider, with a line for the user. Those seconds are added to
    `timeout_s`."""


def extending(limits: Limits, extend: Callable[[float], None]) -> Limits:
    """The same limits, for whoever keeps a deadline too: `extend` is given the seconds of each wait."""

    def on_wait(seconds: float, why: str) -> None:
        extend(seconds)
        limits.on_wait(seconds, why)

    return replace(limits, on_wait=on_wait)


@dataclass(frozen=True)
class AgentResult:
    trajectory: Sequence[Step]
    answer: str
    """The agent's final answer, without its commentary on the way. It is what a grader reads."""
    usage: Usage
    stop_reason: StopReason
    error: str | None = None
    """With `stop_reason` "error": what the provider or the agent's process did wrong."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The agent's own records, by file name, with any key removed."""
    permanent: bool = False
    """With an `error`: whether any other run would meet it too, as with a wrong key. A suite then stops."""

    def __post_init__(self) -> None:
        reasons = get_args(StopReason)
        rules = {
            "trajectory must be a list of Steps": isinstance(self.trajectory, Sequence)
            and all(isinstance(step, Step) for step in self.trajectory),
            "answer must be text": isinstance(self.answer, str),
            "usage must be a Usage": isinstance(self.usage, Usage),
            f"stop_reason must be one of: {', '.join(reasons)}": self.stop_reason in reasons,
        }
        for rule, kept in rules.items():
            if not kept:
                raise ValueError(f"AgentResult.{rule}.")


class Agent(Settings, ABC):
    """An agent's fields are its settings, which a run records whole. They never hold a key."""

    name: ClassVar[str]

    def check(self) -> None:
        """Raise `Refused` if something is missing, before any work is done."""

    def describe(self) -> dict[str, Any]:
        """For the record: `name`, the settings, `version`, and `scripted` if no model makes the choices.

        `external` marks an agent that we do not confine. It takes one run at a time.
        """
        return {"name": self.name, **self.model_dump(mode="json")}

    def secret_names(self) -> tuple[str, ...]:
        """The environment variables that no other process of a run may be given."""
        return ()

    def close(self) -> None:
        """No more runs follow. It may be called more than once."""

    @abstractmethod
    def run(self, prompt: Prompt, tools: Sequence[Tool], limits: Limits) -> AgentResult:
        """Work until done or stopped. No process of the agent's is alive when this returns or raises."""


@dataclass
class Deadline:
    cancel: threading.Event
    at: float = math.inf
    """On the `awake` clock. It is set when the agent starts, and may be moved."""

    @property
    def passed(self) -> bool:
        return self.cancel.is_set() or awake() >= self.at
