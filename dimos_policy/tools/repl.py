"""One persistent, sandboxed Python session, and the `python_exec` tool over it."""

import contextlib
import signal
from collections.abc import Callable, Mapping
from typing import Any, Literal

from dimos_policy.agents.agent import TIME_IS_UP, Deadline, Tool, ToolResult
from dimos_policy.episode.machine import check_machine, check_room
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.scratch import over_quota, scratch_bytes
from dimos_policy.errors import InfrastructureError
from dimos_policy.jobs.folders import swept_folder
from dimos_policy.jobs.job import RETRIES
from dimos_policy.jobs.template import Template
from dimos_policy.text import storable
from dimos_policy.tools.kernel import MAX_CHARACTERS, CellOutput, Kernel
from dimos_runtime.process.lifetime import remove_tree
from dimos_runtime.wire.clock import awake
from dimos_runtime.wire.errors import Closed, Malformed

DEFAULT_CELL_TIMEOUT_S = 60.0
MAX_CELL_TIMEOUT_S = 600.0
_MAX_CODE_CHARACTERS = 1 << 20
_INTERRUPT_GRACE_S = 3.0
_LOST_MESSAGE_S = 2.0
_LINK_TIMEOUT_S = 10.0
_POLL_SECONDS = 0.05

_LOST = "The REPL was restarted, so your variables, definitions and scratch files are gone. Predefined names remain."
_PARAMETERS = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "description": "The cell to run."},
        "timeout_s": {
            "type": "number",
            "description": f"Seconds until the cell is interrupted: {DEFAULT_CELL_TIMEOUT_S:g} by default, "
            f"{MAX_CELL_TIMEOUT_S:g} at most. Time spent in trials does not count.",
        },
    },
    "required": ["code"],
}


def call_timeout(arguments: Mapping[str, Any]) -> float | ToolResult:
    """The seconds that a tool call may take, or the error to answer it with."""
    if (timeout_s := arguments.get("timeout_s")) is None:
        return DEFAULT_CELL_TIMEOUT_S
    if not isinstance(timeout_s, int | float) or not timeout_s > 0:
        return ToolResult(["`timeout_s` must be a positive number of seconds."], True)
    return min(timeout_s, MAX_CELL_TIMEOUT_S)


_DESCRIPTION = (
    "Run a cell in one persistent Python (IPython) session. It returns what the cell prints, the value of its "
    f"last expression and any error, cut to {MAX_CHARACTERS:,} characters, and the images given to display()."
)


_Ending = Literal["ok", "error", "interrupted"]


class _Broken(Exception):
    """The kernel must be replaced. The message tells the agent why."""


class Repl:
    """`make_globals` names the guest function that predefines names, from what `globals_data` returns.

    `answer` serves the kernel's requests while a cell runs. The kernel can read `read_only` and not change it.
    No cell runs past the `deadline`.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        make_globals: str,
        globals_data: Callable[[], Any],
        answer: Callable[[Any], Any],
        deadline: Deadline,
    ) -> None:
        with contextlib.ExitStack() as stack:
            self._folder = stack.enter_context(swept_folder(for_sockets=True))
            check_machine(folder=self._folder)
            self._closing = stack.pop_all()
        self.read_only = self._folder / "read-only"
        self.read_only.mkdir()
        role = "dimos_runtime.guest.kernel:KernelRole"
        self._recipe = sandbox.recipe("REPL", role, {"make_globals": make_globals})
        self._globals_data, self._answer, self._deadline = globals_data, answer, deadline
        self._template = Template(self._recipe)
        self._kernel: Kernel | None = None

    @property
    def tool(self) -> Tool:
        return Tool("python_exec", _DESCRIPTION, _PARAMETERS, self._call)

    def execute(self, code: str, timeout_s: float = DEFAULT_CELL_TIMEOUT_S) -> ToolResult:
        output, notes = CellOutput(), []
        if self._kernel is not None and not self._kernel.process.alive:
            output.write(self._kernel.read_text(final=True))
            notes.append(f"[The kernel died before this cell: {_cause_of_death(self._kernel)}. {_LOST}]")
            self._discard_kernel()
        kernel = self._kernel = self._kernel or self._start_kernel()
        try:
            ending = self._run(kernel, code, min(timeout_s, MAX_CELL_TIMEOUT_S), output)
            output.write(kernel.read_text(final=True))
        except _Broken as why:
            ending = "error"
            output.write(kernel.read_text(final=True))
            self._discard_kernel()
            notes.append(f"[{why} {_LOST}]")
        if ending == "interrupted":
            notes.append(f"[The cell was interrupted after {timeout_s:g} s. Your variables are kept.]")
        # A full disk must not pass for the agent's failure.
        check_room(self._folder, scratch_bytes(kernel.scratch, kernel.process.pid) if self._kernel else 0)
        return ToolResult(output.content("\n".join(notes)), ending != "ok")

    def close(self) -> None:
        self._discard_kernel()
        self._template.close()
        self._closing.close()

    def _call(self, arguments: Mapping[str, Any]) -> ToolResult:
        code, timeout_s = arguments.get("code"), call_timeout(arguments)
        if not isinstance(code, str) or len(code) > _MAX_CODE_CHARACTERS:
            return ToolResult(
                [f"`code` must be a string of at most {_MAX_CODE_CHARACTERS:,} characters."], True
            )
        if isinstance(timeout_s, ToolResult):
            return timeout_s
        return self.execute(storable(code), timeout_s)

    def _start_kernel(self) -> Kernel:
        for _ in range(RETRIES):
            with contextlib.suppress(InfrastructureError):
                return self._fork_kernel()
        return self._fork_kernel()

    def _fork_kernel(self) -> Kernel:
        if not self._template.alive:
            self._template.close()
            self._template = Template(self._recipe)
        return Kernel(self._template, self._folder, [self.read_only], self._globals_data())

    def _discard_kernel(self) -> None:
        if self._kernel is not None:
            self._kernel.close()
            remove_tree(self._kernel.folder)
            self._kernel = None

    def _run(self, kernel: Kernel, code: str, timeout_s: float, output: CellOutput) -> _Ending:
        request = kernel.execute(code)
        stop_at, next_check, interrupted = awake() + timeout_s, 0.0, False
        # The reply and the closing status come by different sockets, and a flood or a fault may lose either.
        ending: _Ending = "error"
        replied, idle, last_heard = False, False, 0.0
        while True:
            for kind, content in kernel.messages(request, _POLL_SECONDS):
                last_heard = awake()
                match kind, content:
                    case "picture", _:
                        output.add_picture(content)
                    case "execute_reply", {"status": status}:
                        replied, ending = True, "ok" if status == "ok" else "error"
                    case "status", {"execution_state": "idle"}:
                        idle = True
            output.write(kernel.read_text())
            if kernel.link.ready(0):
                stop_at += self._serve(kernel)
            now = awake()
            over = (replied and idle) or ((replied or idle) and now > last_heard + _LOST_MESSAGE_S)
            if over or now > next_check:
                self._check(kernel)
                next_check = now + _POLL_SECONDS
            if over:
                return "interrupted" if interrupted else ending
            if self._deadline.passed:
                raise _Broken(TIME_IS_UP)
            if now > stop_at:
                if interrupted:
                    raise _Broken(f"The cell ran past {timeout_s:g} s and did not stop when interrupted.")
                kernel.interrupt()
                stop_at, interrupted = now + _INTERRUPT_GRACE_S, True

    def _check(self, kernel: Kernel) -> None:
        if not kernel.process.alive:
            raise _Broken(f"The kernel died during this cell: {_cause_of_death(kernel)}.")
        if excess := over_quota(kernel.scratch, kernel.process.pid):
            raise _Broken(f"The scratch folder holds {excess}, which is over its quota.")

    def _serve(self, kernel: Kernel) -> float:
        """The seconds that it took."""
        began = awake()
        try:
            request = kernel.link.receive(_LINK_TIMEOUT_S)
            kernel.link.send(self._answer(request), _LINK_TIMEOUT_S)
        except Closed:
            raise _Broken(f"The kernel died during this cell: {_cause_of_death(kernel)}.") from None
        except (Malformed, TimeoutError):
            raise _Broken("The kernel sent the evaluator something that is not a request.") from None
        return awake() - began


def _cause_of_death(kernel: Kernel) -> str:
    try:
        code, _ = kernel.process.stop()
    except InfrastructureError:
        return "the process that started it is gone"
    if code >= 0:
        return f"it exited with code {code}"
    if code == -signal.SIGKILL:
        return "it was killed, as happens when the machine runs out of memory"
    return f"it crashed with signal {-code} ({signal.strsignal(-code)})"
