"""An agent that chooses what it takes from a case's environment."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from dimos_policy.agents.agent import Agent, Prompt, Tool
from dimos_policy.agents.pi.agent import Pi
from dimos_policy.errors import Refused
from dimos_policy.store.steps import Content, Image
from dimos_runtime.memory.stream import Stream

Kind = Literal["none", "Dataset", "ImageFile", "Sim"]


@dataclass(frozen=True)
class Toolset:
    tools: Sequence[Tool]
    guide: str
    """For the system prompt: what the tools reach."""


class CaseEnvironment(Protocol):
    """A case's environment, open. Only what is asked for is started, and all of it ends with the case."""

    @property
    def kind(self) -> Kind: ...

    def images(self) -> Sequence[Image]:
        """Of an `ImageFile`."""

    def streams(self) -> Sequence[Stream]:
        """The selections of a `Dataset`, up to its cutoff."""

    def skills(self) -> Toolset:
        """A tool for each skill: those of a `Sim`, or of the agent's modules over a `Dataset`."""

    def python_exec(self, documents: Mapping[str, Path] | None = None) -> Toolset:
        """`documents` are copied, read-only, to `$DOCUMENTS/<name>`."""

    def shell(self, documents: Mapping[str, Path] | None = None) -> Toolset: ...


class CaseAgent(Agent):
    def why_unusable(self, kind: Kind, has_skills: bool) -> str | None:
        """Why it cannot use such an environment, and what to do instead."""
        return None

    def shows_images(self, kind: Kind, streams: Sequence[Stream]) -> bool:
        """Whether it puts images of such an environment in the prompt."""
        return kind == "ImageFile"

    def check_vision(self) -> None:
        """Raise `Refused` if its model cannot see images."""

    def wanted_modules(self) -> Sequence[str]:
        """The modules to start over a `Dataset`."""
        return ()

    @abstractmethod
    def equip(self, instruction: Sequence[Content], env: CaseEnvironment) -> tuple[Prompt, Sequence[Tool]]:
        """What `run` is then given."""


def equip(
    agent: Agent, instruction: Sequence[Content], env: CaseEnvironment
) -> tuple[Prompt, Sequence[Tool]]:
    """An agent that does not choose gets `python_exec`, any image, and a `Sim`'s skills."""
    if isinstance(agent, CaseAgent):
        return agent.equip(instruction, env)
    repl = env.python_exec()
    skills = env.skills().tools if env.kind == "Sim" else ()
    return Prompt(repl.guide, [*env.images(), *instruction]), [*repl.tools, *skills]


class PiOnCases(Pi, CaseAgent):
    def check_vision(self) -> None:
        _, model = self._launch("")
        if not model.sees_images:
            raise Refused(f"The prompt holds images, which {self.model} cannot see. Choose another model.")
