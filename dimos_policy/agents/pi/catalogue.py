"""The providers and models that the pinned Pi knows, read from its own tables."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dimos_policy.agents.pi.installation import SETUP, catalogue_dir
from dimos_policy.errors import Refused, unknown

THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
APIS = ("openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai")

# Every other provider's variable is its name in capitals, with _API_KEY.
_KEY_VARIABLES = {
    "amazon-bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "azure": "AZURE_OPENAI_API_KEY",
    "github-copilot": "COPILOT_GITHUB_TOKEN",
    "google": "GEMINI_API_KEY",
    "google-vertex": "GOOGLE_CLOUD_API_KEY",
    "huggingface": "HF_TOKEN",
    "kimi-coding": "KIMI_API_KEY",
    "moonshotai": "MOONSHOT_API_KEY",
    "moonshotai-cn": "MOONSHOT_API_KEY",
    "opencode-go": "OPENCODE_API_KEY",
    "vercel-ai-gateway": "AI_GATEWAY_API_KEY",
}


@dataclass(frozen=True)
class Model:
    """The defaults are what Pi assumes of a model that it does not list."""

    cost: dict[str, Any] | None = None
    """In Pi's terms. None if it has no price."""
    sees_images: bool = True
    thinking_levels: tuple[str, ...] = THINKING_LEVELS
    context_window: int = 128_000
    max_output_tokens: int = 16_384
    max_images: int | None = None
    """In one request."""
    max_request_bytes: int | None = None
    api: str | None = None


def key_variable(provider: str) -> str:
    return _KEY_VARIABLES.get(provider, f"{provider.upper().replace('-', '_')}_API_KEY")


def models(root: Path, provider: str) -> dict[str, Model]:
    """A provider's chat models, by id. `root` holds Pi."""
    tables = {path.stem: path for path in sorted(catalogue_dir(root).glob("[!.]*.json"))}
    if provider not in tables:
        raise Refused(
            f"{unknown('provider', provider, tables)}\n"
            "For a server of your own, write the model as openai/MODEL and set base_url."
        )
    try:
        by_api = json.loads(tables[provider].read_bytes())
    except (OSError, ValueError) as error:
        raise Refused(
            f"Pi's table of models is damaged ({error}). Remove {root} and run `{SETUP}`."
        ) from None
    entries = (entry for table in by_api.values() for entry in table.values())
    return {entry["id"]: _model(entry) for entry in entries if entry["type"] == "chat"}


def _model(entry: dict[str, Any]) -> Model:
    # Null hides a level, and the top two exist only where a model lists them.
    listed = {"xhigh": None, "max": None} | entry.get("thinkingLevelMap", {})
    levels = tuple(level for level in THINKING_LEVELS if listed.get(level, level) is not None)
    limits = entry.get("inputLimits", {})
    images = limits.get("images", {})
    return Model(
        cost=entry["cost"] if entry["cost"]["input"] > 0 or entry["cost"]["output"] > 0 else None,
        sees_images="image" in entry["input"],
        thinking_levels=levels if entry["reasoning"] else ("off",),
        context_window=entry["contextWindow"],
        max_output_tokens=entry["maxTokens"],
        max_images=images.get("maxPerRequest"),
        max_request_bytes=limits.get("maxRequestBytes"),
        api=entry["api"],
    )
