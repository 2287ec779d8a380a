"""Serving tools on a Unix socket, one call a connection, for `dimos-policy repl`.

The request is a line of JSON with `tool` and `arguments`. The reply has `is_error` and `content`, a list of
strings and of images with `media_type` and base64 `data`.
"""

import base64
import contextlib
import json
import socketserver
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from dimos_policy.agents.agent import Tool, ToolResult

_MAX_REQUEST_BYTES = 16 << 20
_PATIENCE_SECONDS = 60.0


@contextlib.contextmanager
def serve_socket(tools: Sequence[Tool], path: Path) -> Iterator[None]:
    """Calls are concurrent, and `tools` is read for each.

    `path` is alone in a folder that only this user can enter. The folder goes too, which tells a client that
    the serving is over rather than yet to begin.
    """

    class Handler(socketserver.StreamRequestHandler):
        timeout = _PATIENCE_SECONDS

        def handle(self) -> None:
            replying.add(threading.current_thread())
            # A client that leaves loses its reply, and nothing else.
            with contextlib.suppress(OSError):
                self.wfile.write(_encode(_call(tools, self.rfile.readline(_MAX_REQUEST_BYTES))))

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 64

    replying: set[threading.Thread] = set()
    with Server(str(path), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="repl", daemon=True).start()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                path.parent.rmdir()
            server.shutdown()
            for thread in list(replying):
                thread.join(_PATIENCE_SECONDS)


def _call(tools: Sequence[Tool], line: bytes) -> ToolResult:
    try:
        request = json.loads(line)
    except (ValueError, RecursionError):
        request = None
    offered = {tool.name: tool for tool in tools}
    match request:
        case {"tool": str(name), "arguments": dict(arguments)} if name in offered:
            return offered[name].call(arguments)
    return ToolResult([f"That is not a call of one of: {', '.join(offered)}."], True)


def _encode(result: ToolResult) -> bytes:
    content = [
        part
        if isinstance(part, str)
        else {"media_type": part.media_type, "data": base64.b64encode(part.data).decode()}
        for part in result.content
    ]
    return json.dumps({"is_error": result.is_error, "content": content}).encode() + b"\n"
