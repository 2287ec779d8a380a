"""An agent that chooses what it takes from a case's environment."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from dimos_policy.agents.agent import Agent, Prompt, Tool
from dimos_policy.store.steps import Content, Image
from dimos_runtime.memory.stream import Stream

Kind = Literal["none", "Dataset", "ImageFile", "Sim"]


@dataclass(frozen=True)
class Kit:
    tools: Sequence[Tool]
    guide: str
    """For the system prompt: what the tools reach."""


class Scene(Protocol):
    """A case's environment, open. Only what is asked for is started, and all of it ends with the case."""

    @property
    def kind(self) -> Kind: ...

    def images(self) -> Sequence[Image]:
        """Of an `ImageFile`."""

    def streams(self) -> Sequence[Stream]:
        """The selections of a `Dataset`, up to its cutoff."""

    def skills(self) -> Kit:
        """A tool for each skill: those of a `Sim`, or of the agent's modules over a `Dataset`."""

    def python_exec(self, documents: Mapping[str, Path] | None = None) -> Kit:
        """`documents` are copied, read-only, to `$DOCUMENTS/<name>`."""

    def shell(self, documents: Mapping[str, Path] | None = None) -> Kit: ...


class CaseAgent(Agent):
    def objection(self, kind: Kind, has_skills: bool) -> str | None:
        """Why it cannot use such an environment, and what to do instead."""
        return None

    def shows_images(self, kind: Kind, streams: Sequence[Stream]) -> bool:
        """Whether it puts images of such an environment in the prompt."""
        return kind == "ImageFile"

    def check_sight(self) -> None:
        """Raise `Refused` if its model cannot see images."""

    def wanted_modules(self) -> Sequence[str]:
        """The modules to start over a `Dataset`."""
        return ()

    @abstractmethod
    def equip(self, instruction: Sequence[Content], scene: Scene) -> tuple[Prompt, Sequence[Tool]]:
        """What `run` is then given."""


def equip(agent: Agent, instruction: Sequence[Content], scene: Scene) -> tuple[Prompt, Sequence[Tool]]:
    """An agent that does not choose gets `python_exec`, any image, and a `Sim`'s skills."""
    if isinstance(agent, CaseAgent):
        return agent.equip(instruction, scene)
    repl = scene.python_exec()
    skills = scene.skills().tools if scene.kind == "Sim" else ()
    return Prompt(repl.guide, [*scene.images(), *instruction]), [*repl.tools, *skills]
