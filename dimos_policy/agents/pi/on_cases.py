"""What the agents that answer cases through Pi have in common."""

from dimos_policy.agents.agent import Prompt
from dimos_policy.agents.case_agent import CaseAgent
from dimos_policy.agents.pi.agent import Pi
from dimos_policy.store.steps import Image


class PiOnCases(Pi, CaseAgent):
    def check_sight(self) -> None:
        self._launch(Prompt("", [Image(data=b"")]))
