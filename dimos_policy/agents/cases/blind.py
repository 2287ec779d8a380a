"""The question alone: what a model scores by guessing."""

from collections.abc import Sequence
from typing import ClassVar

from dimos_policy.agents.agent import Prompt, Tool
from dimos_policy.agents.cases.case_agent import CaseEnvironment, Kind, PiOnCases
from dimos_policy.store.steps import Content
from dimos_runtime.memory.stream import Stream


class Blind(PiOnCases):
    name: ClassVar[str] = "blind"

    system_prompt: str = "Answer the question. If you cannot know the answer, give your best guess."

    def shows_images(self, kind: Kind, streams: Sequence[Stream]) -> bool:
        return False

    def equip(self, instruction: Sequence[Content], env: CaseEnvironment) -> tuple[Prompt, Sequence[Tool]]:
        return Prompt(self.system_prompt, instruction), ()
