"""Serving tools over MCP's streamable HTTP, on loopback, at a path that cannot be guessed."""

import base64
import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from dimos_policy.agents.agent import Tool, ToolResult
from dimos_policy.errors import InfrastructureError, Refused, unknown

_HOST = "127.0.0.1"
_SHUTDOWN_SECONDS = 5
_MAX_REQUEST_BYTES = 16 << 20


def check_mcp() -> None:
    """Raise `Refused` unless the SDK is installed."""
    if find_spec("mcp") is None or int(version("mcp").partition(".")[0]) < 2:
        raise Refused("Serving MCP needs its SDK, version 2 or newer. Run `pip install 'dimos-policy[mcp]'`.")


@contextlib.contextmanager
def serve_tools(tools: Sequence[Tool], instructions: str = "", *, concurrent: bool = False) -> Iterator[str]:
    """Yields the URL, which is the only credential. `tools` is read afresh for each request.

    Calls run on other threads, one at a time unless `concurrent`, and to their end even if the client leaves.
    If a tool raises, the client learns only that it failed, and the error is raised again on leaving the block.
    """
    check_mcp()
    import uvicorn

    faults: list[Exception] = []
    turn = contextlib.nullcontext() if concurrent else threading.Lock()

    def call(name: str, arguments: Mapping[str, Any]) -> ToolResult:
        offered = {tool.name: tool for tool in tools}
        if name not in offered:
            return ToolResult([str(unknown("tool", name[:80], offered))], True)
        try:
            with turn:
                return offered[name].call(arguments)
        except Exception as fault:  # noqa: BLE001 - Raised again below. Its words may be privileged.
            faults.append(fault)
            return ToolResult(["The evaluator failed while it ran this tool."], True)

    path = f"/{secrets.token_hex(16)}/mcp"
    config = uvicorn.Config(
        _application(tools, call, instructions, path),
        log_config=None,
        log_level="critical",
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    with socket.create_server((_HOST, 0)) as listener:
        url = f"http://{_HOST}:{listener.getsockname()[1]}{path}"
        thread = threading.Thread(target=server.run, args=([listener],), name="mcp", daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise InfrastructureError("The MCP server did not start.")
                time.sleep(0.01)
            yield url
        finally:
            server.should_exit = True
            thread.join()
    if faults:
        raise faults[0]


def _application(tools: Sequence[Tool], call: Any, instructions: str, path: str) -> Any:
    import anyio.to_thread
    from mcp import types
    from mcp.server.lowlevel import Server

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool.name, description=tool.description, input_schema=dict(tool.parameters))
                for tool in tools
            ]
        )

    async def call_tool(_: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        result: ToolResult = await anyio.to_thread.run_sync(
            call, request.name, request.arguments or {}, abandon_on_cancel=True
        )
        return types.CallToolResult(
            content=[
                types.TextContent(text=part)
                if isinstance(part, str)
                else types.ImageContent(data=base64.b64encode(part.data).decode(), mime_type=part.media_type)
                for part in result.content
            ],
            is_error=result.is_error,
        )

    server: Server[Any] = Server(
        "dimos-policy",
        version=version("dimos-policy"),
        instructions=instructions or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    # With no session in the transport, a client that reconnects carries on where it was.
    return server.streamable_http_app(
        streamable_http_path=path,
        json_response=True,
        stateless_http=True,
        max_request_body_size=_MAX_REQUEST_BYTES,
        host=_HOST,
    )
