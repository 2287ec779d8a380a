"""What the agents that answer cases through Pi have in common."""

from dimos_policy.agents.cases.case_agent import CaseAgent
from dimos_policy.agents.pi.agent import Pi
from dimos_policy.errors import Refused


class PiOnCases(Pi, CaseAgent):
    def check_vision(self) -> None:
        _, model = self._launch("")
        if not model.sees_images:
            raise Refused(f"The prompt holds images, which {self.model} cannot see. Choose another model.")
