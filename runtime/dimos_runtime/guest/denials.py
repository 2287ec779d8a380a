"""Telling agent-written code that an error is the sandbox's doing. The system says only "not permitted"."""

import errno
import socket

_MAX_CAUSES = 20


def explain_denial(error: BaseException | None) -> str | None:
    """What the sandbox denied, if that led to `error`. Libraries wrap errors, so their causes count too."""
    pending = [error]
    for _ in range(_MAX_CAUSES):
        match cause := pending.pop(0) if pending else None:
            case socket.gaierror() | socket.herror():
                return "The sandbox denied this: there is no network."
            case PermissionError(errno=errno.EACCES):
                return (
                    f"The sandbox denied access to {cause.filename or 'a file'!s:.200}. Code may read Python and its "
                    "packages, but not simulators or plugins, and may write only in its working folder."
                )
            case PermissionError(errno=errno.EPERM):
                return (
                    "The sandbox denied this. Code may not open a socket, start or signal a process, or change "
                    "a file's mode, times or links. Threads work."
                )
            case BaseExceptionGroup():
                pending += cause.exceptions
            case BaseException():
                pending.append(cause.__cause__ or cause.__context__)
    return None
