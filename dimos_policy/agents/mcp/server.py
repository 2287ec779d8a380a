"""Serving tools over MCP's streamable HTTP, on loopback, at a path that cannot be guessed."""

import base64
import contextlib
import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from dimos_policy.agents.agent import Tool, ToolResult
from dimos_policy.errors import InfrastructureError, Refused, unknown
from dimos_policy.store.steps import Content

_HOST = "127.0.0.1"
_SHUTDOWN_SECONDS = 5
_PROGRESS_SECONDS = 2.0
_MAX_REQUEST_BYTES = 16 << 20


def check_mcp() -> None:
    """Raise `Refused` unless the SDK is installed."""
    if find_spec("mcp") is None or int(version("mcp").partition(".")[0]) < 2:
        raise Refused("Serving MCP needs its SDK, version 2 or newer. Run `pip install 'dimos-policy[mcp]'`.")


@contextlib.contextmanager
def serve_tools(
    tools: Sequence[Tool],
    instructions: str = "",
    *,
    concurrent: bool = False,
    read_only: Collection[str] = (),
) -> Iterator[str]:
    """Yields the URL, which is the only credential. `tools` is read afresh for each request.

    `read_only` names the tools that change nothing. A client that asks for progress gets it while a call runs.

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
        _application(_mcp_server(tools, call, instructions, read_only), path),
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


def _mcp_server(tools: Sequence[Tool], call: Any, instructions: str, read_only: Collection[str]) -> Any:
    import anyio.to_thread
    from mcp import types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server

    def describe(tool: Tool) -> types.Tool:
        # Our tools act on a simulation or a scratch folder. Left unsaid, a tool counts as destructive and as
        # reaching the outside world, and a client that has nobody to ask cancels the call.
        hints = types.ToolAnnotations(
            read_only_hint=tool.name in read_only,
            idempotent_hint=tool.name in read_only,
            destructive_hint=False,
            open_world_hint=False,
        )
        return types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=dict(tool.parameters),
            annotations=hints,
        )

    def as_content(part: Content) -> types.ContentBlock:
        if isinstance(part, str):
            return types.TextContent(text=part)
        return types.ImageContent(data=base64.b64encode(part.data).decode(), mime_type=part.media_type)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[describe(tool) for tool in tools])

    async def report_progress(context: ServerRequestContext[Any]) -> None:
        began = time.monotonic()
        while True:
            await anyio.sleep(_PROGRESS_SECONDS)
            seconds = time.monotonic() - began
            await context.session.report_progress(seconds, message=f"Still running, after {seconds:.0f} s.")

    async def call_tool(
        context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        async with anyio.create_task_group() as group:
            group.start_soon(report_progress, context)
            result: ToolResult = await anyio.to_thread.run_sync(
                call, request.name, request.arguments or {}, abandon_on_cancel=True
            )
            group.cancel_scope.cancel()
        return types.CallToolResult(content=list(map(as_content, result.content)), is_error=result.is_error)

    return Server(
        "dimos-policy",
        version=version("dimos-policy"),
        instructions=instructions or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _application(server: Any, path: str) -> Any:
    """Progress needs an event stream, and only a request that asks for progress gets one.

    The SDK's own client by default drops an event of over 1 MiB, which is two contact sheets.
    """
    from starlette.applications import Starlette
    from starlette.routing import Mount
    from starlette.types import Message, Receive, Scope, Send

    # With no session in the transport, a client that reconnects carries on where it was.
    plain, streaming = (
        server.streamable_http_app(
            streamable_http_path=path,
            json_response=json_response,
            stateless_http=True,
            max_request_body_size=_MAX_REQUEST_BYTES,
            host=_HOST,
        )
        for json_response in (True, False)
    )

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        received = [await receive()]
        body = bytearray(received[0].get("body", b""))
        while received[-1].get("more_body") and len(body) <= _MAX_REQUEST_BYTES:
            received.append(await receive())
            body += received[-1].get("body", b"")

        async def receive_again() -> Message:
            return received.pop(0) if received else await receive()

        await (streaming if b'"progressToken"' in body else plain)(scope, receive_again, send)

    @contextlib.asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with plain.router.lifespan_context(plain), streaming.router.lifespan_context(streaming):
            yield

    return Starlette(routes=[Mount("", dispatch)], lifespan=lifespan)
