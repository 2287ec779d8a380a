"""An exploration's REPL, with no task behind it."""

import contextlib
import threading

from dimos_policy.explore.repl import Repl


def open_repl(sandbox):
    furnishings = {"trials": [], "first_look": {}}
    furnish = "dimos_runtime.guest.submission:furnish"
    return contextlib.closing(Repl(sandbox, furnish, lambda: furnishings, None, threading.Event()))
