"""Agent-written code that waits for a test, which meanwhile does something to the machine."""

from pathlib import Path

WAIT = "import os, time\nopen('waiting', 'w').close()\nwhile os.path.exists('waiting'):\n    time.sleep(0.02)"
SHELL_WAIT = ": > waiting; while test -e waiting; do sleep 0.02; done"

# It runs the instruction with its one tool, and answers with what that printed.
OBEDIENT = """
from dimos_policy.agents.agent import Prompt
from dimos_policy.agents.cases.case_agent import CaseAgent

class Obedient(CaseAgent):
    name = "obedient"
    tool: str = "python_exec"

    def equip(self, instruction, env):
        return Prompt("", instruction), getattr(env, self.tool)().tools

    def run(self, prompt, tools, limits):
        code = prompt.content[-1]
        answer = tools[0].call({"code": code, "command": code, "timeout_s": limits.timeout_s}).content[0]
        return AgentResult([Step(message=answer)], answer, Usage(), "answer")
"""


def waiting(folder):
    """The files whose removal lets the code go on."""
    try:
        return list(Path(folder).rglob("waiting"))
    except FileNotFoundError:
        return []
