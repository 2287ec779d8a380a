"""Real Pi speaks two more APIs to a scripted provider on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from dimos_policy.agents.agent import Limits, Prompt, Tool, ToolResult
from dimos_policy.agents.pi import Pi
from dimos_policy.store.steps import Image
from dimos_runtime.wire.png import encode_png

pytestmark = pytest.mark.pi

KEY = "sk-scripted-0123456789"
ARGUMENTS = json.dumps({"code": "6 * 7"})


def anthropic_messages(calling):
    block = {"type": "tool_use", "id": "toolu_1", "name": "python_exec", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": ARGUMENTS}
    if not calling:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 0}
    ending = {"stop_reason": "tool_use" if calling else "end_turn"}
    events = [
        {
            "type": "message_start",
            "message": {"id": "msg_1", "role": "assistant", "content": [], "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 50}},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def chat_completions(calling):
    function = {"name": "python_exec", "arguments": ARGUMENTS}
    call = {"index": 0, "id": "call_1", "type": "function", "function": function}
    choice = {
        "index": 0,
        "delta": {"tool_calls": [call]} if calling else {"content": "Done."},
        "finish_reason": "tool_calls" if calling else "stop",
    }
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 400}, "completion_tokens": 50}
    return f"data: {json.dumps({'id': 'chat_1', 'choices': [choice], 'usage': usage})}\n\ndata: [DONE]\n\n"


@pytest.mark.parametrize(
    ("model", "variable", "prefix", "path", "reply"),
    [
        ("anthropic/claude-haiku-4-5", "ANTHROPIC_API_KEY", "", "/v1/messages", anthropic_messages),
        ("together/Qwen/Qwen3-32B", "TOGETHER_API_KEY", "/v1", "/v1/chat/completions", chat_completions),
    ],
)
def test_a_tool_call_with_an_image_completes(monkeypatch, model, variable, prefix, path, reply):
    requests, image = [], Image(data=encode_png(np.zeros((8, 8, 3), np.uint8)))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"])).decode()
            requests.append((self.path.partition("?")[0], str(self.headers), body))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(reply(len(requests) == 1).encode())

    monkeypatch.setenv(variable, KEY)
    schema = {"type": "object", "properties": {"code": {"type": "string"}}}
    tool = Tool(
        "python_exec", "Runs code.", schema, lambda given: ToolResult([f"ran {given['code']}", image])
    )
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}{prefix}"
        agent = Pi(
            model=model, base_url=base_url, retry_delay_s=0, input_usd_per_mtok=1, output_usd_per_mtok=2
        )
        result = agent.run(Prompt("Be brief.", ["Multiply."]), [tool], Limits(60, 5, 1))
        server.shutdown()

    assert (result.stop_reason, result.answer, result.error) == ("answer", "Done.", None)
    assert [request[0] for request in requests] == [path, path]
    _, headers, body = requests[1]
    assert KEY in headers
    assert "ran 6 * 7" in body
    assert base64.b64encode(image.data).decode() in body
    assert (result.usage.prompt_tokens, result.usage.cached_tokens) == (2000, 800)
    assert result.usage.cost_usd == pytest.approx(2 * (1000 + 50 * 2) / 1e6)
