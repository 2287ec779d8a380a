"""One shell command, in a policy's sandbox that may also start programs."""

import os
import signal
from typing import Any

from dimos_runtime.guest.confinement import ConfinedRole


class ShellRole(ConfinedRole):
    def __init__(self, confinement: dict[str, Any], bash: str) -> None:
        super().__init__(confinement)
        self._bash = bash

    def run(self, arguments: dict[str, Any], descriptors: list[int]) -> None:
        os.environ.update(arguments["environment"])
        # Python ignores these, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        self._confinement.enter(arguments["scratch"])
        os.execv(self._bash, ["bash", "--noprofile", "--norc", "-c", arguments["command"]])
