"""Long conversations and large images. Real Pi, against a scripted provider that has limits."""

import base64
import io
import json

import numpy as np
import PIL.Image
import pytest

from dimos_policy.agents.agent import Prompt, ToolResult
from dimos_policy.store.steps import Image
from dimos_runtime.wire.png import encode_png
from tests.support.pi import ANTHROPIC, LOCAL, png, run, tool
from tests.support.provider import anthropic, http_error, message, python_exec, refusal

pytestmark = pytest.mark.pi

TASK = "Lift the cube. " + "def an_api(): ...\n" * 1000
FIRST_LOOK = png("red")
PROMPT = Prompt("Be brief.", [TASK, FIRST_LOOK])


def decoded(url):
    return base64.b64decode(url.partition(",")[2])


def noise(side):
    return Image(data=encode_png(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)))


def long_conversation(settings, write_notes):
    """30 turns of 2,000 tokens each, with a server that takes 32,768."""
    turns = iter(range(31))

    def server(request):
        if request.size // 4 > 32_768:
            return http_error(400, "Your input exceeds the context window of this model.")
        if not request.tools:
            return write_notes(request)
        turn = next(turns)
        return (python_exec(f"cell {turn}") if turn < 30 else message("Done.")).using(
            prompt=request.size // 4, completion=9
        )

    chatty = tool(lambda given: ToolResult([given["code"] + " measured" * 900]))
    result, requests = run(server, [chatty], PROMPT, LOCAL | settings, max_turns=31)
    assert (result.stop_reason, result.answer, len(result.trajectory)) == ("answer", "Done.", 31)
    working = [request for request in requests if request.tools]
    for request in working:
        assert (request.system, request.prompt) == ("Be brief.", TASK)
        assert [decoded(url) for url in request.images] == [FIRST_LOOK.data]
    assert not any(each.startswith("cell 0 ") for each in working[-1].tool_outputs)
    assert working[-1].tool_outputs[-1].startswith("cell 29 ")
    return result, working, [request for request in requests if not request.tools]


def test_after_compaction_every_request_holds_the_whole_prompt_and_the_notes():
    limited = iter([http_error(429)])
    result, working, for_notes = long_conversation(
        {"context_window": 32_768}, lambda request: next(limited, message(f"Notes {request.index}."))
    )
    assert max(request.size for request in working) // 4 < 32_768
    assert len(for_notes) > 2
    assert for_notes[0].body["input"] == for_notes[1].body["input"]
    assert '"cell 0"' in for_notes[1].prompt
    assert f"Notes {for_notes[1].index}." in for_notes[2].prompt
    assert '"cell 0"' not in for_notes[2].prompt
    assert f"Notes {for_notes[-1].index}." in json.dumps(working[-1].body)
    spent = sum(request.size // 4 for request in working) + 1000 * (len(for_notes) - 1)
    assert result.usage.prompt_tokens == spent == sum(step.usage.prompt_tokens for step in result.trajectory)


def test_a_context_that_is_smaller_than_pi_believes_and_a_model_that_writes_no_notes_lose_nothing():
    _, working, _ = long_conversation({}, lambda _: refusal())
    assert "no notes on them could be made" in json.dumps(working[-1].body)


def test_the_oldest_images_give_way_to_a_note_before_the_limit_on_their_number():
    seen = [png((0, 0, shade)) for shade in range(10)]
    looks = iter(seen)
    prompt = Prompt("", [png((shade, 0, 0)) for shade in range(1, 95)])

    def haiku(request):
        if json.dumps(request.body).count('"type": "image"') > 100:
            return http_error(400, "Too many images.")
        return anthropic("tool_use", code="look") if request.index < 10 else anthropic(text="Done.")

    result, requests = run(
        haiku, [tool(lambda _: ToolResult([next(looks)]))], prompt, ANTHROPIC, max_turns=11
    )
    body = json.dumps(requests[-1].body)
    shown = [base64.b64encode(image.data).decode() in body for image in (*prompt.content, *seen)]
    assert (result.stop_reason, shown) == ("answer", [True] * 94 + [False] * 4 + [True] * 6)
    assert body.count("An image is left out here") == 4
    assert [step.calls[0].result for step in result.trajectory[:10]] == [(image,) for image in seen]


def test_requests_keep_under_the_limit_on_their_size():
    look = tool(lambda _: ToolResult([noise(1000)] * 2))

    def server(request):
        if request.size > 20 << 20:
            return http_error(400, "Request payload size exceeds the limit.")
        return python_exec("look") if request.index < 3 else message("Done.")

    result, requests = run(server, [look], PROMPT, LOCAL)
    assert (result.stop_reason, [len(request.images) for request in requests]) == ("answer", [1, 3, 5, 4])


def test_a_prompts_oversized_images_are_shrunk_and_the_others_are_left_to_the_byte():
    prompt = Prompt("", [png("blue", (6000, 3000)), noise(1500), FIRST_LOOK])
    _, (request,) = run([message("Done.")], [], prompt)
    wide, heavy, small = map(decoded, request.images)
    assert [PIL.Image.open(io.BytesIO(each)).size for each in (wide, heavy)] == [(2000, 1000), (1500, 1500)]
    assert len(base64.b64encode(heavy)) < 5_000_000 < len(prompt.content[1].data)
    assert small == FIRST_LOOK.data
