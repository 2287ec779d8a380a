"""How a run is carried out, and by which agent."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from dimos_policy.agents.agent import Agent
from dimos_policy.episode.rules import DEFAULT_TIMEOUT_S
from dimos_policy.errors import invalid, unknown
from dimos_policy.store.records import Isolation, Record
from dimos_runtime.process.loading import load

Positive = Annotated[float, Field(gt=0, le=1e7)]

_AGENTS = {
    "pi": "dimos_policy.agents.pi:Pi",
    "script": "dimos_policy.agents.script:Script",
    "external": "dimos_policy.agents.external:External",
}


class RunSettings(Record):
    workers: int | None = Field(default=None, ge=1, le=4096)
    """By default, as many as there are cores and memory for."""
    timeout: Positive = DEFAULT_TIMEOUT_S
    """A policy's own CPU seconds in an episode."""
    isolation: Isolation = "sandbox"
    clock: Literal["lockstep", "realtime"] = "lockstep"
    ray: str | None = None
    """The address of a Ray cluster to run episodes on."""
    resume: bool = False


class AgentLimits(Record):
    """For each exploration."""

    max_turns: int = Field(default=60, ge=1)
    max_cost_usd: Positive = 5.0
    timeout_s: Positive = 3600.0


def make_settings(**values: Any) -> RunSettings:
    try:
        return RunSettings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise invalid("option", error, RunSettings.model_fields) from None


def make_agent(name: str, values: Mapping[str, Any]) -> tuple[Agent, AgentLimits]:
    if name not in _AGENTS:
        raise unknown("agent", name, _AGENTS)
    kind: type[Agent] = load(_AGENTS[name])
    limits = {key: value for key, value in values.items() if key in AgentLimits.model_fields}
    try:
        agent = kind(**{key: value for key, value in values.items() if key not in limits})
        return agent, AgentLimits(**limits)
    except ValidationError as error:
        raise invalid(
            f"--set, for the agent {name}", error, [*kind.model_fields, *AgentLimits.model_fields]
        ) from None
