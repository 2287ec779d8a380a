"""Real Pi speaks other APIs, and to a user's own server. The provider is scripted, on loopback."""

import base64
import json

import pytest

from dimos_policy.agents.agent import Prompt, ToolResult
from tests.support.pi import ANTHROPIC, CHAT, KEY, LOCAL, png, run, tool
from tests.support.provider import anthropic, chat, chat_call, http_error

pytestmark = pytest.mark.pi

IMAGE = png("red")
LOOK = tool(lambda given: ToolResult([f"ran {given['code']}", IMAGE]))
WITH_IMAGE = Prompt("Be brief.", ["Lift the cube.", IMAGE])
IN_CHAT = [chat_call("6 * 7", cached=400), chat(content="Done.", cached=400)]


@pytest.mark.parametrize(
    ("settings", "path", "script"),
    [
        (
            ANTHROPIC,
            "/v1/messages",
            [anthropic("tool_use", code="6 * 7", cached=400), anthropic(text="Done.", cached=400)],
        ),
        ({"model": "together/Qwen/Qwen3-32B"}, "/v1/chat/completions", IN_CHAT),
        ({"model": "gpt-5.6-luna", "api": "openai-completions"}, "/v1/chat/completions", IN_CHAT),
    ],
    ids=["anthropic", "together", "a listed model by another API"],
)
def test_a_tool_call_with_an_image_completes(settings, path, script):
    prices = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 2}
    result, requests = run(script, [LOOK], settings=settings | prices)
    assert (result.stop_reason, result.answer, result.error) == ("answer", "Done.", None)
    assert [request.path.partition("?")[0].endswith(path) for request in requests] == [True, True]
    body = json.dumps(requests[1].body)
    assert requests[1].key == KEY
    assert "ran 6 * 7" in body
    assert base64.b64encode(IMAGE.data).decode() in body
    assert (result.usage.prompt_tokens, result.usage.cached_tokens) == (2000, 800)
    assert result.usage.cost_usd == pytest.approx(2 * (1000 + 50 * 2) / 1e6)


def local_server(request):
    """As a small text-only model is served: Chat Completions alone, and 32,768 tokens."""
    body = request.body
    if request.path != "/v1/chat/completions":
        return http_error(404, "File Not Found")
    if "image_url" in json.dumps(body):
        return http_error(400, "local is not a multimodal model")
    if "reasoning_effort" in body:
        return http_error(400, '"local" does not support thinking')
    if {each["role"] for each in body["messages"]} - {
        "system",
        "user",
        "assistant",
        "tool",
    } or "store" in body:
        return http_error(400, "Unexpected message role or field.")
    if request.size // 4 + body["max_tokens"] > 8192:
        return http_error(400, "This model's maximum context length is 8192 tokens.")
    return chat_call("look", cached=400) if request.index == 0 else chat(content="Done.", cached=400)


FITTING = CHAT | {"images": False, "thinking_level": "off", "context_window": 8192, "max_output_tokens": 1024}


def test_a_local_server_works_with_its_settings_and_cached_tokens_have_their_price():
    prices = {"input_usd_per_mtok": 10, "cached_usd_per_mtok": 1, "output_usd_per_mtok": 20}
    result, requests = run(local_server, [LOOK], WITH_IMAGE, FITTING | prices)
    assert (result.stop_reason, result.answer) == ("answer", "Done.")
    assert [request.body["max_tokens"] for request in requests] == [1024, 1024]
    assert json.dumps(requests[1].body).count("image omitted") == 2
    assert result.usage.cost_usd == pytest.approx(2 * (600 * 10 + 400 * 1 + 50 * 20) / 1e6)


@pytest.mark.parametrize(
    ("settings", "mend", "permanent"),
    [
        (LOCAL, "--set api=openai-completions", True),
        (CHAT, "--set images=false", True),
        (CHAT | {"images": False}, "--agent.thinking-level off", True),
        (CHAT | {"images": False, "thinking_level": "off"}, "--set context_window=N (now 128000)", False),
    ],
    ids=["404", "text only", "no thinking", "small context"],
)
def test_each_refusal_of_a_local_server_names_the_setting_that_mends_it(settings, mend, permanent):
    result, requests = run(local_server, [LOOK], WITH_IMAGE, settings)
    assert (result.stop_reason, result.permanent, len(requests)) == ("error", permanent, 1)
    assert mend in result.error


@pytest.mark.parametrize(
    ("settings", "mend"),
    [
        ({"model": "groq/openai/gpt-oss-120b"}, "--set images=false"),
        (FITTING | {"context_window": 4096}, "at least 4,614 tokens, and context_window is 4,096"),
        (CHAT | {"images_per_request": 1}, "holds 2 images, and openai/local takes 1"),
    ],
)
def test_a_prompt_that_cannot_fit_costs_no_request(settings, mend):
    result, requests = run([], [LOOK], Prompt("Be brief.", ["Lift the cube.", IMAGE, IMAGE]), settings)
    assert (result.stop_reason, requests) == ("error", [])
    assert mend in result.error
