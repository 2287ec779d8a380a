"""Reading one of Pi's assistant messages: its answer, and whose fault it is if there is none."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from dimos_policy.store.steps import ToolCall, Usage

Lapse = Literal["refusal", "output_limit", "malformed_reply"]
"""A reply that is no use, by the model's own doing."""

GO_ON: Mapping[Lapse, str] = {
    "refusal": "Your reply was refused or filtered, so nothing was run. Go on with the task, if you can.",
    "output_limit": "Your reply was cut off at the limit on output tokens. Go on, more briefly.",
    "malformed_reply": "Your reply held neither an answer nor a tool call that could be read, so nothing was "
    "run. Call a tool, or give your final answer.",
}

_REFUSED = re.compile(
    r"refusal|content_filter|sensitive|SAFETY|BLOCKLIST|PROHIBITED_CONTENT|SPII|RECITATION|LANGUAGE|MODEL_ARMOR"
    r"|guardrail"
)
_FILTERED = re.compile(
    r"content_filter|content[_ ](management |filtering )?policy|prompt blocked|(prompt|input) was flagged"
    r"|for safety reasons|inappropriate content|Content (Exists Risk|violates)"
)
_MALFORMED = re.compile(
    r"MALFORMED_FUNCTION_CALL|UNEXPECTED_TOOL_CALL|TOO_MANY_TOOL_CALLS|tool_use_failed|malformed_tool_use"
    r"|(Failed to parse|error parsing) (tool call|input at pos)"
)


def lapse(message: Mapping[str, Any], refused: bool) -> Lapse | None:
    """`refused` says whether the stream held a refusal, which Pi passes on as ordinary text."""
    reason = message.get("rawStopReason") or ""
    if message["stopReason"] in ("error", "aborted"):
        error = message.get("errorMessage") or ""
        if _REFUSED.search(reason) or _FILTERED.search(error):
            return "refusal"
        return "malformed_reply" if _MALFORMED.search(f"{reason} {error}") else None
    # When a tool call is cut off or breaks its schema, Pi tells the model so and goes on.
    if _blocks(message, "toolCall"):
        return None
    if refused:
        return "refusal"
    if is_empty(message):
        return None
    if message["stopReason"] == "length":
        return "output_limit"
    return None if answer(message).strip() else "malformed_reply"


def is_empty(message: Mapping[str, Any]) -> bool:
    """No output and no tokens: the model never ran."""
    said = text(message) + reasoning(message)
    return not (said.strip() or _blocks(message, "toolCall") or message["usage"]["output"])


def answer(message: Mapping[str, Any]) -> str:
    """Its final answer, without commentary. With no phases, the text beside a tool call is commentary."""
    blocks = _blocks(message, "text")
    final = [block for block in blocks if _has_phase(block, "final_answer")]
    if not final and not _blocks(message, "toolCall"):
        final = [block for block in blocks if not _has_phase(block, "commentary")]
    return "\n".join(block["text"] for block in final)


def text(message: Mapping[str, Any]) -> str:
    return "\n".join(block["text"] for block in _blocks(message, "text"))


def reasoning(message: Mapping[str, Any]) -> str:
    return "\n".join(block["thinking"] for block in _blocks(message, "thinking"))


def tool_calls(message: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    calls = []
    for block in _blocks(message, "toolCall"):
        given = block["arguments"]
        arguments = given if isinstance(given, dict) else {"invalid": given}
        # Pi appends the id of the provider's output item.
        calls.append(ToolCall(id=block["id"].partition("|")[0], name=block["name"], arguments=arguments))
    return tuple(calls)


def usage(message: Mapping[str, Any]) -> Usage:
    reported = message["usage"]
    return Usage(
        prompt_tokens=reported["input"] + reported["cacheRead"] + reported["cacheWrite"],
        cached_tokens=reported["cacheRead"],
        completion_tokens=reported["output"],
        cost_usd=reported["cost"]["total"],
    )


def as_plain_text(message: Mapping[str, Any], why: Lapse) -> dict[str, Any]:
    """A lapse as the model sees it from now on. Providers reject half a tool call, or reasoning with no sequel."""
    kept = "" if why == "refusal" else text(message).strip()
    rest = {name: value for name, value in message.items() if name != "errorMessage"}
    return rest | {"stopReason": "stop", "content": [{"type": "text", "text": kept or "(no reply)"}]}


def _blocks(message: Mapping[str, Any], kind: str) -> list[dict[str, Any]]:
    return [block for block in message["content"] if block["type"] == kind]


def _has_phase(block: Mapping[str, Any], phase: str) -> bool:
    """Pi keeps the Responses API's phase in a signature, which for other APIs is opaque."""
    return f'"phase":"{phase}"' in (block.get("textSignature") or "")
