"""An exploration's REPL, with no task behind it."""

import contextlib
import threading

from dimos_policy.agents.agent import Deadline
from dimos_policy.tools.repl import Repl


def open_repl(sandbox):
    globals_data = {"trials": [], "first_look": {}}
    make_globals = "dimos_runtime.guest.submission:make_globals"
    return contextlib.closing(
        Repl(sandbox, make_globals, lambda: globals_data, None, Deadline(threading.Event()))
    )
