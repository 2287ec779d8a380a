"""The host's side of the lockstep with Pi: answers the extension, keeps the steps, holds the limits."""

import base64
import logging
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from dimos_policy.agents.agent import Limits, Prompt, StopReason, Tool
from dimos_policy.agents.pi.redaction import Redactor
from dimos_policy.agents.pi.traffic import Traffic
from dimos_policy.store.steps import Content, Image, Step, ToolCall, Usage

_log = logging.getLogger(__name__)

_NO_RESULT = "The run ended before this call gave a result."
_LONGEST_ERROR = 2000


class Stop(Exception):
    def __init__(self, reason: StopReason, error: str | None = None) -> None:
        self.reason = reason
        self.error = error


class Conversation:
    def __init__(self, prompt: Prompt, tools: Sequence[Tool], limits: Limits, redactor: Redactor) -> None:
        self.steps: list[Step] = []
        self.usage = Usage()
        self._prompt = prompt
        self._tools = {tool.name: tool for tool in tools}
        self._limits = limits
        self._redactor = redactor
        self._traffic = Traffic(limits.on_exchange, redactor)
        self._deadline = time.monotonic() + limits.timeout_s
        self._open: Step | None = None
        self._results: list[dict[str, Any]] = []
        """Of the open step's calls, which Pi runs in order."""
        self._tool_answered = False
        self._unbooked = Usage()
        """Spent on failed attempts and on compaction. It goes on the next step."""
        self._failure: str | None = None
        self._warned = False

    def check_clock(self) -> None:
        if self._limits.cancel.is_set():
            raise Stop("cancelled")
        if time.monotonic() >= self._deadline:
            # Time lost to a failing provider is not the agent's to answer for.
            raise Stop("error", self._failure) if self._failure else Stop("timeout")

    def answer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The answer to one request of the extension. Raises `Stop` when the run is over."""
        match request["type"]:
            case "start":
                return self._start()
            case "before_model":
                self._check_budget()
            case "traffic":
                self._traffic.hear(request)
            case "reply":
                return {"message": self._reply(request["message"])}
            case "call":
                return self._call(request["name"], self._redactor.value(request["arguments"]))
            case "result":
                self._result(request)
            case "compacted":
                self._spend(request.get("usage"))
            case "turn_end":
                step = self.close_step()
                if step and not step.calls and not self._failure:
                    raise Stop("answer")
            case "settled":
                raise Stop("error", self._failure or "Pi stopped without an answer.")
        return {}

    def close_step(self) -> Step | None:
        """Record the reply in hand, if there is one, with the results that it has so far."""
        self._traffic.flush()
        step, self._open = self._open, None
        if step is None:
            return None
        missing = [{"result": (_NO_RESULT,), "is_error": True}] * len(step.calls)
        outcomes = zip(step.calls, self._results + missing, strict=False)
        calls = tuple(call.model_copy(update=outcome) for call, outcome in outcomes)
        step = step.model_copy(update={"calls": calls})
        self.steps.append(step)
        self._limits.on_step(step)
        return step

    def _start(self) -> dict[str, Any]:
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
            for tool in self._tools.values()
        ]
        prompt, overhear = _blocks(self._prompt.content), self._limits.on_exchange is not None
        return {"system": self._prompt.system, "prompt": prompt, "tools": tools, "overhear": overhear}

    def _check_budget(self) -> None:
        self.check_clock()
        if self.usage.cost_usd >= self._limits.max_cost_usd:
            raise Stop("max_cost")
        if len(self.steps) >= self._limits.max_turns:
            raise Stop("max_turns")

    def _reply(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        message: dict[str, Any] = self._redactor.value(raw)
        self._spend(message.get("usage"))
        if message["stopReason"] in ("error", "aborted"):
            # Pi may retry, so a failed attempt is no step and ends nothing yet.
            message["errorMessage"] = self._redactor.diagnostic(
                message.get("errorMessage") or "no reason given"
            )
            self._failure = f"The provider failed: {message['errorMessage'][:_LONGEST_ERROR]}"
            return message
        self._failure = None
        # When the cut falls in a tool call, Pi tells the model so and goes on.
        if message["stopReason"] == "length" and not any(b["type"] == "toolCall" for b in message["content"]):
            self._failure = "The provider cut the reply short at its limit on output tokens."
        if not self._unbooked.prompt_tokens and not self._warned:
            self._warned = True
            _log.warning("The provider reports no token usage, so max_cost_usd cannot limit this run.")
        blocks = message["content"]
        self._open = Step(
            timestamp=datetime.now(UTC).isoformat(),
            message="\n".join(block["text"] for block in blocks if block["type"] == "text"),
            reasoning="\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            calls=tuple(_tool_call(block) for block in blocks if block["type"] == "toolCall"),
            usage=self._unbooked,
        )
        self._results, self._unbooked = [], Usage()
        return message

    def _call(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        self.check_clock()
        result = self._tools[name].call(arguments)
        content = [self._redactor.value(part) for part in result.content]
        self._results.append({"result": tuple(content), "is_error": result.is_error})
        self._tool_answered = True
        return {"content": _blocks(content), "isError": result.is_error}

    def _result(self, request: Mapping[str, Any]) -> None:
        """Pi itself answers a call that names no tool, or whose arguments break the schema."""
        if not self._tool_answered:
            texts = [block["text"] for block in request["content"] if block["type"] == "text"]
            self._results.append(
                {"result": tuple(self._redactor.value(texts)), "is_error": request["isError"]}
            )
        self._tool_answered = False

    def _spend(self, reported: Mapping[str, Any] | None) -> None:
        if not reported:
            return
        usage = Usage(
            prompt_tokens=reported["input"] + reported["cacheRead"] + reported["cacheWrite"],
            cached_tokens=reported["cacheRead"],
            completion_tokens=reported["output"],
            cost_usd=reported["cost"]["total"],
        )
        if usage != Usage():
            self.usage = Usage.total([self.usage, usage])
            self._unbooked = Usage.total([self._unbooked, usage])
            self._limits.on_usage(usage)


def _tool_call(block: Mapping[str, Any]) -> ToolCall:
    arguments = block["arguments"]
    return ToolCall(
        # Pi appends the id of the provider's output item.
        id=block["id"].partition("|")[0],
        name=block["name"],
        arguments=arguments if isinstance(arguments, dict) else {"invalid": arguments},
    )


def _blocks(content: Sequence[Content]) -> list[dict[str, str]]:
    return [
        {"type": "image", "data": base64.b64encode(part.data).decode(), "mimeType": part.media_type}
        if isinstance(part, Image)
        else {"type": "text", "text": part}
        for part in content
    ]
