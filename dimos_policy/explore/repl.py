"""One persistent, sandboxed Python session, and the `python_exec` tool over it."""

import contextlib
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dimos_policy.agents.agent import TIME_IS_UP, Tool, ToolResult
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.scratch import over_quota
from dimos_policy.errors import InfrastructureError
from dimos_policy.explore.kernel import Kernel
from dimos_policy.explore.output import MAX_CHARACTERS, CellOutput
from dimos_policy.jobs.job import RETRIES
from dimos_policy.jobs.template import Template
from dimos_runtime.process.lifetime import remove_tree
from dimos_runtime.wire.errors import Closed, Malformed

DEFAULT_CELL_TIMEOUT_S = 60.0
MAX_CELL_TIMEOUT_S = 600.0
_MAX_CODE_CHARACTERS = 1 << 20
_INTERRUPT_GRACE_S = 3.0
_LINK_TIMEOUT_S = 10.0
_POLL_SECONDS = 0.05
# A Unix socket's path takes about 100 bytes at most.
_MAX_TEMPORARY_PATH = 50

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
_DESCRIPTION = (
    "Run a cell in one persistent Python (IPython) session. It returns what the cell prints, the value of its "
    f"last expression and any error, cut to {MAX_CHARACTERS:,} characters, and the images given to display()."
)


class _Broken(Exception):
    """The kernel must be replaced. The message tells the agent why."""


class Repl:
    """`furnish` names the guest function that predefines names, from what `furnishings` returns.

    `answer` serves the kernel's requests while a cell runs. The kernel can read `shelf` and not change it.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        furnish: str,
        furnishings: Callable[[], Any],
        answer: Callable[[Any], Any],
        cancel: threading.Event,
    ) -> None:
        self.deadline = math.inf
        """On the monotonic clock. No cell runs past it."""
        short = len(tempfile.gettempdir()) < _MAX_TEMPORARY_PATH
        self._folder = Path(tempfile.mkdtemp(prefix="dimos-policy-", dir=None if short else "/tmp")).resolve()
        self.shelf = self._folder / "shelf"
        self.shelf.mkdir()
        self._recipe = sandbox.recipe(
            "REPL", "dimos_runtime.guest.kernel:KernelRole", {"furnish": furnish}, os.fspath(self._folder)
        )
        self._furnishings, self._answer, self._cancel = furnishings, answer, cancel
        self._template = Template(self._recipe)
        self._kernel: Kernel | None = None

    @property
    def tool(self) -> Tool:
        return Tool("python_exec", _DESCRIPTION, _PARAMETERS, self._call)

    def execute(self, code: str, timeout_s: float = DEFAULT_CELL_TIMEOUT_S) -> ToolResult:
        output, notes = CellOutput(), []
        if self._kernel is not None and not self._kernel.process.alive:
            self._discard_kernel()
            notes.append(f"[The kernel died before this cell. {_LOST}]")
        kernel = self._kernel = self._kernel or self._start_kernel()
        try:
            if self._run(kernel, code, min(timeout_s, MAX_CELL_TIMEOUT_S), output):
                notes.append(f"[The cell was interrupted after {timeout_s:g} s. Your variables are kept.]")
                output.failed = True
        except _Broken as why:
            self._discard_kernel()
            notes.append(f"[{why} {_LOST}]")
            output.failed = True
        return ToolResult(output.content("\n".join(notes)), output.failed)

    def close(self) -> None:
        self._discard_kernel()
        self._template.close()
        remove_tree(self._folder)

    def _call(self, arguments: Mapping[str, Any]) -> ToolResult:
        code, timeout_s = arguments.get("code"), arguments.get("timeout_s")
        timeout_s = DEFAULT_CELL_TIMEOUT_S if timeout_s is None else timeout_s
        if not isinstance(code, str) or len(code) > _MAX_CODE_CHARACTERS:
            return ToolResult(
                [f"`code` must be a string of at most {_MAX_CODE_CHARACTERS:,} characters."], True
            )
        if not isinstance(timeout_s, int | float) or not timeout_s > 0:
            return ToolResult(["`timeout_s` must be a positive number of seconds."], True)
        return self.execute(code.encode("utf-8", "replace").decode(), min(timeout_s, MAX_CELL_TIMEOUT_S))

    def _start_kernel(self) -> Kernel:
        for _ in range(RETRIES):
            with contextlib.suppress(InfrastructureError):
                return self._fork_kernel()
        return self._fork_kernel()

    def _fork_kernel(self) -> Kernel:
        if not self._template.alive:
            self._template.close()
            self._template = Template(self._recipe)
        return Kernel(self._template, self._folder, [self.shelf], self._furnishings())

    def _discard_kernel(self) -> None:
        if self._kernel is not None:
            self._kernel.close()
            remove_tree(self._kernel.folder)
            self._kernel = None

    def _run(self, kernel: Kernel, code: str, timeout_s: float, output: CellOutput) -> bool:
        """Whether it had to be interrupted."""
        request = kernel.execute(code)
        stop_at, next_check, interrupted = time.monotonic() + timeout_s, 0.0, False
        replied_at = math.inf
        while True:
            for kind, content in kernel.messages(request, _POLL_SECONDS):
                if kind == "status" and content == {"execution_state": "idle"}:
                    self._check(kernel)
                    return interrupted
                # A flood of output may push the closing status out of the kernel's queue.
                replied_at = (
                    time.monotonic() if kind == "execute_reply" or replied_at < math.inf else math.inf
                )
                output.add(kind, content)
            if kernel.link.ready(0):
                stop_at += self._serve(kernel)
            now = time.monotonic()
            if now > next_check:
                self._check(kernel)
                next_check = now + _POLL_SECONDS
            if now > replied_at + _INTERRUPT_GRACE_S:
                return interrupted
            if self._cancel.is_set() or now > self.deadline:
                raise _Broken(TIME_IS_UP)
            if now > stop_at:
                if interrupted:
                    raise _Broken(f"The cell ran past {timeout_s:g} s and did not stop when interrupted.")
                kernel.interrupt()
                stop_at, interrupted = now + _INTERRUPT_GRACE_S, True

    def _check(self, kernel: Kernel) -> None:
        if not kernel.process.alive:
            raise _Broken("The kernel died during this cell: it crashed, exited or ran out of memory.")
        if excess := over_quota(kernel.scratch, kernel.process.pid):
            raise _Broken(f"The scratch folder holds {excess}, which is over its quota.")

    def _serve(self, kernel: Kernel) -> float:
        """The seconds that it took."""
        began = time.monotonic()
        try:
            request = kernel.link.receive(_LINK_TIMEOUT_S)
            kernel.link.send(self._answer(request), _LINK_TIMEOUT_S)
        except Closed:
            raise _Broken(
                "The kernel died during this cell: it crashed, exited or ran out of memory."
            ) from None
        except (Malformed, TimeoutError):
            raise _Broken("The kernel sent the evaluator something that is not a request.") from None
        return time.monotonic() - began
