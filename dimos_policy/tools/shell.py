"""The `bash` tool: commands in the sandbox, one scratch folder between them, and the `skill` command."""

import contextlib
import json
import os
import re
import shlex
import shutil
import stat
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

import dimos_runtime
from dimos_policy.agents.agent import TIME_IS_UP, Deadline, Tool, ToolResult
from dimos_policy.episode.machine import check_machine, check_room
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.scratch import over_quota, scratch_bytes
from dimos_policy.errors import InfrastructureError, unknown
from dimos_policy.jobs.folders import swept_folder
from dimos_policy.jobs.template import Child, Template, read_output
from dimos_policy.store.steps import Image
from dimos_policy.tools.kernel import MAX_CHARACTERS, MAX_IMAGES
from dimos_policy.tools.repl import DEFAULT_CELL_TIMEOUT_S, MAX_CELL_TIMEOUT_S, call_timeout
from dimos_runtime.guest import skill_command
from dimos_runtime.process.lifetime import remove_tree
from dimos_runtime.wire.clock import awake

_SYSTEM_PROGRAMS = ("/usr/bin", "/bin")
_MAX_COMMAND_BYTES = 120_000  # The kernel takes no argument over 128 KiB.
_MAX_CALL_BYTES = 1 << 20
_MAX_PROCESSES = 64
_POLL_S, _CHECK_S = 0.01, 0.25
_PARAMETERS = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "description": "What to run."},
        "timeout_s": {
            "type": "number",
            "description": f"{DEFAULT_CELL_TIMEOUT_S:g} by default, {MAX_CELL_TIMEOUT_S:g} at most. "
            "Time spent in skills does not count.",
        },
    },
    "required": ["command"],
}
_DESCRIPTION = (
    "Run a bash command in a scratch folder, with no network. Files last between commands; variables and "
    f"processes do not. `python` has numpy and scipy. Output is cut to {MAX_CHARACTERS:,} characters."
)


class Shell:
    """Commands can read `read_only`, and not change it. `skills` are what the `skill` command calls."""

    def __init__(self, sandbox: Sandbox, skills: Sequence[Tool], deadline: Deadline) -> None:
        if (bash := shutil.which("bash", path=os.pathsep.join(_SYSTEM_PROGRAMS))) is None:
            raise InfrastructureError(
                "The shell needs bash, in /usr/bin or /bin. Or --set tools=python_exec."
            )
        check_machine()
        self._closing = contextlib.ExitStack()
        folder = self._closing.enter_context(swept_folder())
        self.read_only, self._scratch = folder / "read-only", folder / "scratch"
        self._skills, self._deadline = {tool.name: tool for tool in skills}, deadline
        self._images: list[Image] = []
        self._install_commands()
        self.environment = {
            "PATH": os.pathsep.join([str(self.read_only / "bin"), *_SYSTEM_PROGRAMS]),
            "PYTHONPATH": str(self.read_only / "lib"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        python = (os.path.realpath(sys.executable), os.path.join(sys.prefix, "pyvenv.cfg"))
        programs = (*_SYSTEM_PROGRAMS, *python, str(self.read_only))
        role = "dimos_runtime.guest.shell:ShellRole"
        self._template = Template(sandbox.recipe("shell", role, {"bash": bash}, programs=programs))
        self._closing.callback(self._template.close)

    @property
    def tool(self) -> Tool:
        return Tool("bash", _DESCRIPTION, _PARAMETERS, self._call)

    def close(self) -> None:
        self._closing.close()

    def _install_commands(self) -> None:
        for folder in (self._scratch, *(self.read_only / name for name in ("bin", "lib", "answers"))):
            folder.mkdir(parents=True)
        # An editable install is found by listing a folder that the sandbox hides.
        (self.read_only / "lib" / "dimos_runtime").symlink_to(Path(dimos_runtime.__file__).resolve().parent)
        commands = {"python": [sys.executable], "python3": [sys.executable]}
        if self._skills:
            places = [str(self._scratch), str(self.read_only / "answers")]
            commands["skill"] = [sys.executable, "-IS", skill_command.__file__, *places]
        for name, words in commands.items():
            (self.read_only / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
            (self.read_only / "bin" / name).chmod(0o755)

    def _call(self, arguments: Mapping[str, Any]) -> ToolResult:
        command, timeout_s = arguments.get("command"), call_timeout(arguments)
        data = command.encode("utf-8", "replace") if isinstance(command, str) else b"\0"
        if b"\0" in data or len(data) > _MAX_COMMAND_BYTES:
            return ToolResult([f"`command` must be text of at most {_MAX_COMMAND_BYTES:,} bytes."], True)
        if isinstance(timeout_s, ToolResult):
            return timeout_s
        request = {"command": data.decode(), "scratch": str(self._scratch), "environment": self.environment}
        self._images = []
        with contextlib.closing(self._template.fork(request)) as process:
            stopped = self._wait(process, timeout_s)
            status, _ = process.stop()
            printed = read_output(process.output, MAX_CHARACTERS - 200).rstrip()
        self._take_calls()  # Those of processes that were killed must not move the robot later.
        check_room(self._scratch, scratch_bytes(self._scratch))
        note = f"[{stopped}]" if stopped else f"[Exit status {status}.]" if status else ""
        text = "\n".join(filter(None, [printed, note])) or "(no output)"
        return ToolResult([text, *self._images], bool(note))

    def _wait(self, process: Child, timeout_s: float) -> str | None:
        """Why it had to be stopped."""
        stop_at, next_check = awake() + timeout_s, awake() + _CHECK_S
        while process.alive:
            began = awake()
            for name, call in self._take_calls().items():
                self._answer(name, call)
                stop_at, began = stop_at + awake() - began, awake()
            if self._deadline.passed:
                return TIME_IS_UP
            if awake() > stop_at:
                return f"The command was stopped after {timeout_s:g} s."
            if awake() > next_check:
                if excess := self._excess(process):
                    return excess
                next_check = awake() + _CHECK_S
            time.sleep(_POLL_S)
        return self._excess(process)

    def _excess(self, process: Child) -> str | None:
        if excess := over_quota(self._scratch, process.pid):
            with contextlib.suppress(InfrastructureError):
                process.stop()
            remove_tree(self._scratch)
            self._scratch.mkdir()
            return f"The scratch folder held {excess}, which is over its quota, and was emptied."
        members = 0
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                members += os.getpgid(pid) == process.pid
        return f"The command had more than {_MAX_PROCESSES} processes." if members > _MAX_PROCESSES else None

    def _take_calls(self) -> dict[str, bytes]:
        """The folder is the agent's, so no link in it is followed, and only plain files are read."""
        calls: dict[str, bytes] = {}
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            folder = os.open(self._scratch / skill_command.CALLS_FOLDER, flags | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            names = [each for each in os.listdir(folder) if re.fullmatch("[0-9a-f]{16}", each)]
            for name in names[:_MAX_PROCESSES]:
                with contextlib.suppress(OSError):
                    stack.callback(os.close, file := os.open(name, flags, dir_fd=folder))
                    os.unlink(name, dir_fd=folder)
                    if stat.S_ISREG(os.fstat(file).st_mode):
                        calls[name] = os.read(file, _MAX_CALL_BYTES)
        return calls

    def _answer(self, name: str, data: bytes) -> None:
        try:
            call = json.loads(data)
        except (ValueError, RecursionError):
            call = None
        match call:
            case ["--list", _]:
                result = ToolResult(["\n\n".join(tool.description for tool in self._skills.values())])
            case [str(skill), dict(arguments)] if skill in self._skills:
                result = self._skills[skill].call(arguments)
            case [str(skill), _]:
                result = ToolResult([str(unknown("skill", skill[:80], self._skills))], True)
            case _:
                result = ToolResult([f"A call is JSON of at most {_MAX_CALL_BYTES:,} bytes."], True)
        self._images += (part for part in result.content if isinstance(part, Image))
        del self._images[:-MAX_IMAGES]
        draft = self.read_only / "answers" / "draft"
        draft.write_text(json.dumps([result.content[0], result.is_error]))
        draft.rename(draft.with_name(name))
