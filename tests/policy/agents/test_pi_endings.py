"""Whose fault each ending is. Real Pi, against a scripted provider that misbehaves as real ones do."""

import json
import threading
import time
from email.utils import formatdate

import pytest

from dimos_policy.agents.pi.replies import read_failure
from tests.support.pi import ANTHROPIC, CHAT, GEMINI, run
from tests.support.provider import (
    Reply,
    anthropic,
    chat,
    filtered,
    gemini,
    http_error,
    message,
    out_of_tokens,
    python_exec,
    reasoning,
    refusal,
    stream,
    void,
)

GEMINI_QUOTA = (
    "You exceeded your current quota, please check your plan and billing details. Quota exceeded for metric."
)


def gemini_limit(period, delay):
    details = [
        {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]
    return http_error(429, GEMINI_QUOTA, code=429, status="RESOURCE_EXHAUSTED", details=details)


@pytest.mark.pi
@pytest.mark.parametrize(
    ("settings", "script"),
    [
        ({}, [http_error(429, headers={"Retry-After": "2"}), message("Done.")]),
        (GEMINI, [gemini_limit("Minute", "2s"), gemini(text="Done.")]),
    ],
    ids=["Retry-After", "Gemini's minute"],
)
def test_a_rate_limit_is_waited_out_as_the_server_asks(settings, script):
    waits = []
    result, (first, second) = run(
        script, settings=settings, max_turns=1, on_wait=lambda *wait: waits.append(wait)
    )
    assert (result.stop_reason, result.answer) == ("answer", "Done.")
    assert second.at - first.at >= 2
    assert second.body == first.body
    ((seconds, why),) = waits
    assert seconds >= 2
    assert why == "the provider is limiting requests; waiting 2 s for retry 1 of 100"


@pytest.mark.pi
def test_a_run_that_is_waiting_can_be_cancelled():
    cancel = threading.Event()
    script = [http_error(429, headers={"Retry-After": "3000"})]
    result, _ = run(script, cancel=cancel, on_wait=lambda *_: cancel.set())
    assert result.stop_reason == "cancelled"


@pytest.mark.pi
@pytest.mark.parametrize(
    ("settings", "failure"),
    [
        ({}, http_error(429, "You exceeded your current quota.", code="insufficient_quota")),
        (GEMINI, gemini_limit("Day", "34s")),
    ],
    ids=["OpenAI", "Gemini's day"],
)
def test_a_spent_quota_stops_at_once(settings, failure):
    result, requests = run(lambda _: failure, settings=settings)
    assert (result.stop_reason, result.permanent, len(requests)) == ("error", True, 1)
    assert "The quota or the credit is spent" in result.error


@pytest.mark.parametrize(
    ("status", "headers", "text", "cause", "asked_s"),
    [
        (429, {"retry-after": "20"}, "", "rate_limit", 20),
        (429, {"retry-after": "1", "retry-after-ms": "1500"}, "", "rate_limit", 1.5),
        (429, {"retry-after": "soon"}, "", "rate_limit", 0),
        (429, {"retry-after": "-5"}, "", "rate_limit", 0),
        (429, {"retry-after": "86400"}, "", "quota", 86400),
        (429, {}, "Please try again in 7m12.5s. Upgrade at /settings/billing", "rate_limit", 432.5),
        (429, {}, "Please try again in 250ms.", "rate_limit", 0.25),
        (429, {}, GEMINI_QUOTA + " Please retry in 41.2s.", "rate_limit", 41.2),
        (429, {}, GEMINI_QUOTA, "quota", 0),
        (
            429,
            {},
            "Request too large for the model on tokens per min: Limit 30000, Requested 50000",
            "context",
            0,
        ),
        (200, {}, "rate_limit_exceeded: Please try again in 3s.", "rate_limit", 3),
        (200, {}, '{"type":"overloaded_error"}', "outage", 0),
        (529, {"retry-after": "30"}, "Overloaded", "outage", 30),
        (400, {}, "Your credit balance is too low to access the API.", "quota", 0),
        (400, {}, "API key not valid. Please pass a valid API key.", "key", 0),
        (500, {}, "image input is not supported - hint: you may need to provide the mmproj", "images", 0),
        (400, {}, "At most 8 image(s) may be provided in one prompt.", "image_count", 0),
        (400, {}, "Invalid value for temperature.", "request", 0),
        (None, {}, "Connection error.", "unreachable", 0),
    ],
)
def test_a_failure_is_told_by_its_status_headers_and_words(status, headers, text, cause, asked_s):
    failure = read_failure(text, {"status": status, "headers": headers}, reached=status is not None)
    assert (failure.cause, failure.asked_s) == (cause, asked_s)


def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 600, usegmt=True)}
    assert 500 < read_failure("", {"status": 429, "headers": headers}, True).asked_s <= 600


def test_with_no_word_from_the_server_the_backoff_lasts_minutes_and_is_jittered():
    limit, outage = (read_failure("", {"status": status}, True) for status in (429, 503))
    assert 45 * 60 < sum(limit.wait_s(retry, 2) for retry in range(1, 101)) < 100 * 60
    assert 4 * 60 < sum(outage.wait_s(retry, 2) for retry in range(1, 13)) < 9 * 60
    assert (limit.wait_s(101, 2), outage.wait_s(13, 2)) == (None, None)
    assert len({limit.wait_s(3, 2) for _ in range(10)}) == 10


@pytest.mark.pi
def test_a_reply_with_no_output_and_no_tokens_is_asked_for_again_and_is_never_an_answer():
    result, requests = run(lambda request: python_exec("a") if request.index == 2 else void())
    assert (result.stop_reason, len(result.trajectory), len(requests)) == ("error", 1, 3 + 13)
    assert "no output and no tokens" in result.error
    assert requests[2].body["input"] == requests[0].body["input"]


def lapses(settings, done, *script):
    """Each lapse is followed by a request that tells the model of it."""
    result, requests = run([*script, done], settings=settings)
    assert (result.stop_reason, result.answer, len(result.trajectory)) == ("answer", "Done.", len(script) + 1)
    told = [json.dumps(request.body).rpartition("Your reply ")[2][:11] for request in requests[1:]]
    return [
        {"was refused": "refusal", "was cut off": "limit", "held neithe": "malformed"}[each] for each in told
    ]


@pytest.mark.pi
def test_the_model_goes_on_after_a_lapse_in_each_api():
    cut = out_of_tokens(reasoning("Hmm.").using(prompt=9, completion=128_000))
    assert lapses({}, message("Done."), refusal(), filtered(python_exec("no")), cut) == [
        "refusal",
        "refusal",
        "limit",
    ]
    flagged = http_error(400, "Invalid prompt: your prompt was flagged.", code="invalid_prompt")
    assert lapses({}, message("Done."), Reply(), message("Looking.", phase="commentary"), flagged) == [
        "malformed", "malformed", "refusal"
    ]  # fmt: skip
    script = anthropic("refusal", code="no"), anthropic("max_tokens", text="So"), anthropic()
    assert lapses(ANTHROPIC, anthropic(text="Done."), *script) == ["refusal", "limit", "malformed"]
    blocked = stream({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})
    script = gemini("MALFORMED_FUNCTION_CALL"), gemini("SAFETY"), blocked
    assert lapses(GEMINI, gemini(text="Done."), *script) == ["malformed", "refusal", "refusal"]
    script = (
        chat("content_filter"),
        chat(refusal="No."),
        http_error(500, "Failed to parse tool call arguments as JSON"),
    )
    assert lapses(CHAT, chat(content="Done."), *script) == ["refusal", "refusal", "malformed"]


@pytest.mark.pi
def test_lapses_in_a_row_end_the_run_with_no_error_and_no_answer():
    cut = out_of_tokens(message("The answer is 4, or").using(prompt=9, completion=900))
    result, requests = run([cut, cut, python_exec("a"), cut, cut, cut, cut])
    assert (result.stop_reason, result.error, result.answer, len(requests)) == ("output_limit", None, "", 7)
    assert result.trajectory[-1].message == "The answer is 4, or"
    assert result.usage.completion_tokens == 6 * 900 + 100


@pytest.mark.pi
def test_commentary_is_kept_in_the_trajectory_and_is_no_part_of_the_answer():
    aside = message("I will look at the 3 frames first.", phase="commentary")
    result, _ = run([aside + message("4", phase="final_answer")])
    assert (result.answer, result.trajectory[0].message) == ("4", "I will look at the 3 frames first.\n4")
    result, _ = run([message("I will look at the 3 frames first.") + python_exec("a")], max_turns=1)
    assert (result.stop_reason, result.answer) == ("max_turns", "")
