"""The REPL's process: a Jupyter kernel in the same sandbox as a policy."""

import logging
import os
from collections.abc import Callable
from typing import Any

import ipykernel.iostream
from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

from dimos_runtime.guest.confinement import ConfinedRole, explain_denial
from dimos_runtime.guest.display import PipedSession
from dimos_runtime.process.loading import load
from dimos_runtime.wire.channel import Channel

MakeGlobals = Callable[[Channel, Any], dict[str, Any]]
"""Given the link to the host and its own arguments, it returns the predefined names."""


class _Kernel(IPKernelApp):
    def init_heartbeat(self) -> None:
        """It would bind its socket from another thread, at no fixed time. The host watches the process."""

    def init_iopub(self, context: Any) -> None:
        # The pipe is a TCP port for the output of child processes, and there are none.
        thread: Any = ipykernel.iostream.IOPubThread
        thread._setup_pipe_in = lambda thread: setattr(thread, "_pipe_flag", False)
        super().init_iopub(context)  # type: ignore[no-untyped-call]

    def write_connection_file(self, **_: Any) -> None:
        """The host chose the addresses."""

    def log_connection_info(self) -> None:
        self._ports = {}


class KernelRole(ConfinedRole):
    def __init__(self, confinement: dict[str, Any], make_globals: str) -> None:
        self._make_globals: MakeGlobals = load(make_globals)
        super().__init__(confinement)

    def run(self, arguments: dict[str, Any], descriptors: list[int]) -> None:
        host, output = Channel(descriptors[0]), descriptors[1]
        address = arguments["connection"]
        # Files are restricted before the kernel starts its threads, and calls once it has bound its sockets.
        # The scratch folder is new, so nothing that an agent wrote can be loaded in between.
        sockets = os.path.dirname(address["ip"])
        self._confinement.restrict_files(arguments["scratch"], arguments["read"], [sockets])
        config = Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.colors = "nocolor"
        config.InteractiveShell.xmode = "Plain"
        config.InteractiveShell.display_page = True
        config.IPCompleter.use_jedi = False
        # Sending a large message without a copy starts a new zmq context, which aborts in the sandbox.
        config.Session.copy_threshold = 1 << 62
        session = PipedSession(config=config)
        app: Any = _Kernel.instance(
            config=config, session=session, log_level=logging.ERROR, outstream_class=None
        )
        app.load_connection_info(address)
        os.environ["IPYTHONDIR"] = os.environ["JUPYTER_RUNTIME_DIR"] = os.path.abspath(".ipython")
        app.initialize([])
        self._confinement.restrict_calls()
        # IPython's wrapper of `open` could not be frozen with a policy that calls it.
        app.shell.user_ns.pop("open", None)
        app.shell.user_ns.update(self._make_globals(host, arguments["globals_data"]))
        # IPython would let the cell end well, and stop the kernel during the next one.
        app.shell.ask_exit = lambda: os._exit(0)
        # Its own way with `!command` would hide a denial behind "out of pty devices".
        app.shell.system = app.shell.system_raw
        app.shell.events.register("post_run_cell", lambda result: self._end_cell(session, result))
        session.pipe_to(output)
        host.send("ready")
        app.start()

    def _end_cell(self, session: PipedSession, result: Any) -> None:
        session.pictures = 0
        session.open_streams()
        if self._confinement.sandboxed and result and (denial := explain_denial(result.error_in_exec)):
            session.show(denial)
