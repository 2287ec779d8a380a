"""A tool loop over skills that are served by MCP."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from dimos_policy.agents.agent import AgentResult, Limits, Prompt, Tool
from dimos_policy.agents.cases.case_agent import CaseEnvironment, Kind, PiOnCases
from dimos_policy.agents.mcp.client import remote_tools
from dimos_policy.agents.mcp.server import check_mcp, serve_tools
from dimos_policy.episode.source import locate
from dimos_policy.errors import Refused
from dimos_policy.store.specification import Names
from dimos_policy.store.steps import Content


class McpClient(PiOnCases):
    name: ClassVar[str] = "mcp_client"

    system_prompt: str = "Use the tools to do what is asked, then give your answer."
    modules: Names = ()
    """`Module` classes, as `module:Name` or `file.py:Name`, to start over a `Dataset`."""
    url: str | None = None
    """An MCP server that is already running. Its tools are used, and nothing of the case's environment."""

    def check(self) -> None:
        if self.modules and self.url is not None:
            raise Refused("mcp_client takes either modules or url, never both. Drop one.")
        if self.url is not None and not _is_plain_url(self.url):
            # The run records it, so it may hold no secret, and one that does is not repeated.
            raise Refused("url must be http or https, with no password or query: http://localhost:9990/mcp.")
        check_mcp()
        super().check()

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"modules_sha256": self._module_digests} if self.modules else {})

    @functools.cached_property
    def _module_digests(self) -> dict[str, str | None]:
        """Taken once, as a run keeps to the modules that it started with."""
        return {name: locate(name, Path.cwd(), "module").digest() for name in self.modules}

    def why_unusable(self, kind: Kind, has_skills: bool) -> str | None:
        if kind == "ImageFile":
            return "an image has no skills. Use question_answer or pi."
        if kind == "Sim":
            if self.modules or self.url:
                return "a Sim is driven by its own blueprint's skills. Drop modules and url."
            return None if has_skills else "its blueprint has no skills. Add some, or use pi."
        if self.url or (self.modules and kind == "Dataset"):
            return None
        return "it would have no tools. Set url, or for a Dataset, modules."

    def wanted_modules(self) -> Sequence[str]:
        return self.modules

    def equip(self, instruction: Sequence[Content], env: CaseEnvironment) -> tuple[Prompt, Sequence[Tool]]:
        if self.url:
            return Prompt(self.system_prompt, instruction), ()
        toolset = env.skills()
        return Prompt(f"{self.system_prompt}\n\n{toolset.guide}".strip(), instruction), toolset.tools

    def run(self, prompt: Prompt, tools: Sequence[Tool], limits: Limits) -> AgentResult:
        server = contextlib.nullcontext(self.url) if self.url else serve_tools(tools)
        with server as url, remote_tools(url, limits) as (served, extended):
            return super().run(prompt, served, extended)


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and not set("@?# ") & set(url)
