"""How a run is carried out, and by which agent."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from dimos_policy.agents.agent import Agent
from dimos_policy.episode.rules import DEFAULT_TIMEOUT_S
from dimos_policy.errors import Refused, invalid, unknown
from dimos_policy.evaluations.importing import load_attribute
from dimos_policy.store.records import Isolation, Settings
from dimos_runtime.process.loading import load

Positive = Annotated[float, Field(gt=0, le=1e7)]
Clock = Literal["lockstep", "realtime"]

DEFAULT_PARALLEL_AGENTS = 4
"""Agents mostly wait for a provider, whose rate limit does not grow with this machine's cores."""

_AGENTS = {
    "pi": "dimos_policy.agents.pi:Pi",
    "script": "dimos_policy.agents.script:Script",
    "external": "dimos_policy.agents.external:External",
}
_CASE_AGENTS = _AGENTS | {
    "pi": "dimos_policy.agents.coding:CodingPi",
    "question_answer": "dimos_policy.agents.question_answer:QuestionAnswer",
    "blind": "dimos_policy.agents.blind:Blind",
    "mcp_client": "dimos_policy.agents.mcp_client:McpClient",
}


class RunSettings(Settings):
    workers: int | None = Field(default=None, ge=1, le=4096)
    """By default, as many as there are cores and memory for."""
    parallel_agents: int | None = Field(default=None, ge=1, le=4096)
    """Explorations or cases at once. By default, `DEFAULT_PARALLEL_AGENTS`, or `workers` if that is fewer."""
    timeout: Positive = DEFAULT_TIMEOUT_S
    """A policy's own CPU seconds in an episode."""
    isolation: Isolation = "sandbox"
    clock: Clock = "lockstep"
    ray: str | None = None
    """The address of a Ray cluster to run episodes on."""
    resume: bool = False

    def agents_at_once(self, agent: Agent) -> int:
        """Whoever drives an external agent has one session to attend to."""
        if agent.describe().get("external"):
            return 1
        return self.parallel_agents or min(self.workers or DEFAULT_PARALLEL_AGENTS, DEFAULT_PARALLEL_AGENTS)


class AgentLimits(Settings):
    """For each exploration, or each attempt at a case."""

    max_turns: int = Field(default=60, ge=1)
    max_cost_usd: Positive = 5.0
    timeout_s: Positive = 3600.0


def make_settings(**values: Any) -> RunSettings:
    try:
        return RunSettings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise invalid("option", error, RunSettings.model_fields) from None


def make_agent(name: str, values: Mapping[str, Any], for_cases: bool = False) -> tuple[Agent, AgentLimits]:
    """`name` is one of ours, or a subclass of `Agent` as `module:attr` or `file.py:attr`."""
    kind = _agent_class(name, _CASE_AGENTS if for_cases else _AGENTS)
    limits = {key: value for key, value in values.items() if key in AgentLimits.model_fields}
    try:
        agent = kind(**{key: value for key, value in values.items() if key not in limits})
        return agent, AgentLimits(**limits)
    except ValidationError as error:
        raise invalid(
            f"--set, for the agent {name}", error, [*kind.model_fields, *AgentLimits.model_fields]
        ) from None


def _agent_class(name: str, offered: Mapping[str, str]) -> type[Agent]:
    if name in _CASE_AGENTS and name not in offered:
        raise Refused(f"The agent {name} answers cases, and writes no policy. Use {', '.join(offered)}.")
    if name not in offered and ":" not in name:
        raise Refused(f"{unknown('agent', name, offered)} Or give your own, as module:attr or file.py:attr.")
    kind: Any = load(offered[name]) if name in offered else load_attribute(name, _is_agent)[0]
    if not _is_agent(kind):
        raise Refused(f"--agent {name} must be a subclass of dimos_policy.Agent, with a `name` and a `run`.")
    agent: type[Agent] = kind
    return agent


def _is_agent(value: object) -> bool:
    is_subclass = isinstance(value, type) and issubclass(value, Agent) and not inspect.isabstract(value)
    return is_subclass and isinstance(getattr(value, "name", None), str)
