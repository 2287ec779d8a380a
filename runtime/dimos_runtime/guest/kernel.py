"""The REPL's process: a Jupyter kernel in the same sandbox as a policy."""

import logging
import os
from collections.abc import Callable
from typing import Any

import ipykernel.iostream
from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

from dimos_runtime.guest.confinement import Confinement
from dimos_runtime.process.loading import load
from dimos_runtime.wire.channel import Channel

Furnish = Callable[[Channel, Any], dict[str, Any]]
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


class KernelRole:
    def __init__(self, confinement: dict[str, Any], furnish: str) -> None:
        self._furnish: Furnish = load(furnish)
        self._confinement = Confinement(**confinement)

    def describe(self) -> None:
        return None

    def run(self, arguments: dict[str, Any], descriptors: list[int]) -> None:
        host = Channel(descriptors[0])
        address = arguments["connection"]
        # Files are restricted before the kernel starts its threads, and calls once it has bound its sockets.
        # The scratch folder is new, so nothing that an agent wrote can be loaded in between.
        self._confinement.restrict_files(
            arguments["scratch"], arguments["read"], [os.path.dirname(address["ip"])]
        )
        config = Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.colors = "nocolor"
        config.InteractiveShell.xmode = "Plain"
        config.IPCompleter.use_jedi = False
        # Sending a large message without a copy starts a new zmq context, which aborts in the sandbox.
        config.Session.copy_threshold = 1 << 62
        app: Any = _Kernel.instance(config=config, log_level=logging.ERROR, capture_fd_output=False)
        app.load_connection_info(address)
        os.environ["IPYTHONDIR"] = os.environ["JUPYTER_RUNTIME_DIR"] = os.path.abspath(".ipython")
        app.initialize([])
        self._confinement.restrict_calls()
        # IPython's wrapper of `open` could not be frozen with a policy that calls it.
        app.shell.user_ns.pop("open", None)
        app.shell.user_ns.update(self._furnish(host, arguments["furnishings"]))
        host.send("ready")
        app.start()
