"""Failures that look like the other side's, and failures that meet a deadline or a compaction."""

import pytest

from dimos_policy.agents.agent import ToolResult
from dimos_policy.agents.pi.replies import lapse, read_failure
from tests.support.pi import ANTHROPIC, LOCAL, run, tool
from tests.support.provider import anthropic, cut_stream, hang, http_error, message, python_exec


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("400 Output blocked by content filtering policy", "refusal"),
        ('403 The model requires moderation. Your input was flagged for "violence".', "refusal"),
        ("400 Invalid prompt: we've limited access to this content for safety reasons.", "refusal"),
        ("400 Output data may contain inappropriate content.", "refusal"),
        ("400 Content Exists Risk", "refusal"),
        ("403 Content violates usage guidelines.", "refusal"),
        ("403 Your key may not use this model.", None),
    ],
)
def test_a_filter_that_answers_with_an_error_is_a_refusal(error, expected):
    assert lapse({"stopReason": "error", "errorMessage": error}, False) == expected


@pytest.mark.pi
def test_anthropics_filter_does_not_lose_the_run():
    blocked = http_error(400, "Output blocked by content filtering policy", type="invalid_request_error")
    result, _ = run([blocked, anthropic(text="Done.")], settings=ANTHROPIC)
    assert (result.stop_reason, result.answer) == ("answer", "Done.")


@pytest.mark.parametrize(
    ("text", "asked_s"),
    [
        ("Rate limit is exceeded. Try again in 53 seconds.", 53),
        ("Please retry after 500 milliseconds.", 0.5),
        ("Please retry after 2 minutes.", 120),
        ("Quota exceeded for quota metric 'Input token count per model per minute'.", 0),
        ("You have exceeded the number of images per minute.", 0),
    ],
)
def test_a_rate_limit_is_one_in_any_words(text, asked_s):
    failure = read_failure(text, {"status": 429}, True)
    assert (failure.cause, failure.asked_s) == ("rate_limit", asked_s)


@pytest.mark.pi
def test_time_that_runs_out_after_a_rate_limit_was_waited_out_is_the_agents_own():
    result, requests = run([python_exec("a"), http_error(429), hang()], timeout_s=6)
    assert (len(requests), result.stop_reason, result.permanent) == (3, "timeout", False)


@pytest.mark.pi
def test_a_reply_that_is_cut_off_as_the_context_fills_is_asked_for_again():
    first = [python_exec("a").using(prompt=tokens, completion=9) for tokens in (8000, 14_000, 20_000)]
    replies = iter([*first, cut_stream(message("So far. " * 3000)), message("Done.")])
    result, requests = run(
        lambda request: next(replies) if request.tools else message("Notes."),
        [tool(lambda _: ToolResult(["measured " * 900]))],
        settings=LOCAL | {"context_window": 32_768},
    )
    assert [bool(request.tools) for request in requests[:5]] == [True] * 4 + [False]
    assert (result.stop_reason, result.answer) == ("answer", "Done.")
