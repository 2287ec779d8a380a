"""Running real Pi against a scripted provider."""

import io
import os
from unittest import mock

import PIL.Image

from dimos_policy.agents.agent import Limits, Prompt, Tool, ToolResult
from dimos_policy.agents.pi import Pi
from dimos_policy.store.steps import Image
from tests.support.provider import Provider

KEY = "sk-scripted/0123456789"
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
PROMPT = Prompt("Be brief.", ["Lift the cube."])

ANTHROPIC = {"model": "anthropic/claude-haiku-4-5"}
GEMINI = {"model": "google/gemini-2.5-flash"}
LOCAL = {"model": "openai/local", "input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
CHAT = LOCAL | {"api": "openai-completions"}


def png(colour, size=(8, 8)):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", size, colour).save(buffer, "PNG")
    return Image(data=buffer.getvalue())


def tool(call=lambda arguments: ToolResult([f"ran {arguments['code']}"]), name="python_exec"):
    return Tool(name, "Runs code.", SCHEMA, call)


def run(script, tools=None, prompt=PROMPT, settings=(), **limits):
    """The agent's result, and the requests that the provider got."""
    limits = Limits(**{"timeout_s": 120, "max_turns": 10, "max_cost_usd": 5} | limits)
    with Provider(script) as provider:
        agent = Pi(**{"base_url": provider.base_url, "retry_delay_s": 0} | dict(settings))
        (variable,) = agent.secret_names()
        with mock.patch.dict(os.environ, {variable: os.environ.get(variable, KEY)}):
            return agent.run(prompt, [tool()] if tools is None else tools, limits), provider.requests
