"""An MCP server's tools, as blocking `Tool`s."""

import base64
import concurrent.futures
import contextlib
import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from dimos_policy.agents.agent import TIME_IS_UP, Deadline, Limits, Tool, ToolResult, extending
from dimos_policy.errors import InfrastructureError
from dimos_policy.store.steps import Content, Image
from dimos_runtime.wire.clock import awake

_CONNECT_TIMEOUT_S = 30.0
_POLL_S = 0.05
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@contextlib.contextmanager
def remote_tools(url: str, limits: Limits) -> Iterator[tuple[list[Tool], Limits]]:
    """The tools, and the limits to run them under, which no call outlasts.

    A server that cannot be reached is an `InfrastructureError`.
    """
    from anyio.from_thread import start_blocking_portal

    deadline = Deadline(limits.cancel, awake() + limits.timeout_s)

    def call(name: str, arguments: Mapping[str, Any]) -> ToolResult:
        future = portal.start_task_soon(_call, client, name, dict(arguments))
        while not concurrent.futures.wait([future], _POLL_S).done:
            if deadline.passed:
                future.cancel()
                return ToolResult([TIME_IS_UP], True)
        with _blamed_on_server(url):
            result: ToolResult = future.result()
        return result

    with start_blocking_portal() as portal:
        session = portal.wrap_async_context_manager(_session(url))
        with _blamed_on_server(url):
            client, listed = session.__enter__()
        try:
            tools = [Tool(t.name, t.description or "", t.input_schema, partial(call, t.name)) for t in listed]
            yield tools, extending(limits, deadline.extend)
        finally:
            # A server that is gone by now has cost the agent nothing.
            with contextlib.suppress(Exception):
                session.__exit__(None, None, None)


@contextlib.asynccontextmanager
async def _session(url: str) -> Any:
    import anyio
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    # A proxy cannot reach this machine's loopback.
    local = urlsplit(url).hostname in _LOOPBACK
    timeout = httpx2.Timeout(_CONNECT_TIMEOUT_S, read=None)
    with anyio.fail_after(_CONNECT_TIMEOUT_S) as starting:
        async with (
            httpx2.AsyncClient(trust_env=not local, timeout=timeout) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            page = await client.list_tools()
            listed = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                listed += page.tools
            starting.deadline = float("inf")
            yield client, listed


async def _call(client: Any, name: str, arguments: dict[str, Any]) -> ToolResult:
    from mcp import MCPError, types

    try:
        result = await client.call_tool(name, arguments)
    except MCPError as error:
        if error.code != types.INVALID_PARAMS:
            raise
        return ToolResult([str(error)], True)
    content = [_content(part) for part in result.content] or [json.dumps(result.structured_content)]
    return ToolResult(content, bool(result.is_error))


def _content(part: Any) -> Content:
    if part.type == "image":
        return Image(data=base64.b64decode(part.data), media_type=part.mime_type)
    return str(part.text if part.type == "text" else f"[Content of type {part.type} is left out.]")


@contextlib.contextmanager
def _blamed_on_server(url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - The SDK raises groups of its transport's own errors.
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise InfrastructureError(
            f"The MCP server at {urlsplit(url).netloc} failed: {cause!r}. Check that it is running."
        ) from None
