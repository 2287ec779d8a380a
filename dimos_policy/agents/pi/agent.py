"""Pi's settings, the checks on them, and one run."""

import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field

from dimos_policy.agents.agent import Agent, AgentResult, Limits, Prompt, Tool
from dimos_policy.agents.pi.catalogue import THINKING_LEVELS, Model, key_variable, models
from dimos_policy.agents.pi.conversation import Conversation, Stop
from dimos_policy.agents.pi.installation import PI_VERSION, find_node, find_pi
from dimos_policy.agents.pi.process import KEY_VARIABLE, Launch, PiEnded, records, running
from dimos_policy.agents.pi.redaction import Redactor
from dimos_policy.errors import Refused, unknown
from dimos_policy.store.steps import Image

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "SSL_CERT_FILE", "SSL_CERT_DIR")
_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")


class Pi(Agent):
    """A model that works through Pi. See docs/agents.md."""

    name: ClassVar[str] = "pi"

    model: str = "gpt-5.6-luna"
    """An OpenAI model, or `provider/model`."""
    thinking_level: str = "medium"
    api_key_env: str | None = None
    """The environment variable that holds the key. By default, the provider's usual one."""
    base_url: str | None = None
    input_usd_per_mtok: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    output_usd_per_mtok: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """With the input price: replaces Pi's prices, or supplies those that it lacks."""
    retry_delay_s: float = Field(default=2.0, ge=0, le=60)
    """The wait before the first of three retries. It doubles each time."""

    def check(self) -> None:
        self._launch(Prompt("", ()))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"version": PI_VERSION, "api_key_env": self._key_variable}

    def secret_names(self) -> tuple[str, ...]:
        return (self._key_variable,)

    def run(self, prompt: Prompt, tools: Sequence[Tool], limits: Limits) -> AgentResult:
        launch = self._launch(prompt)
        redactor = Redactor(launch.environment[KEY_VARIABLE])
        conversation = Conversation(prompt, tools, limits, redactor)
        with TemporaryDirectory(prefix="dimos-pi-") as name:
            folder = Path(name).resolve()
            ending = _converse(conversation, launch, folder)
            files = records(launch, folder, redactor)
        if isinstance(ending, PiEnded):
            last_words = files.get("stderr.log", b"").decode().strip()[-1000:]
            ending = Stop("error", f"{ending}\n{last_words}".strip())
        elif ending.error:
            ending = Stop("error", f"{ending.error}{self._advice(ending.error)}")
        steps = conversation.steps
        answer = steps[-1].message if steps else ""
        return AgentResult(steps, answer, conversation.usage, ending.reason, ending.error, files)

    @property
    def _provider(self) -> str:
        return self.model.partition("/")[0] if "/" in self.model else "openai"

    @property
    def _model_id(self) -> str:
        return self.model.split("/", 1)[-1]

    @property
    def _key_variable(self) -> str:
        return key_variable(self._provider) if self.api_key_env is None else self.api_key_env

    def _launch(self, prompt: Prompt) -> Launch:
        """Everything that Pi starts with. Raises `Refused` if any of it is wrong or missing."""
        if self.thinking_level not in THINKING_LEVELS:
            raise unknown("thinking level", self.thinking_level, THINKING_LEVELS)
        local = self.base_url is not None and _LOOPBACK.fullmatch(_host(self.base_url))
        try:
            root, node = find_pi(), find_node()
        except Refused as missing:
            try:
                self._key()
            except Refused as no_key:
                raise Refused(f"{no_key}\n{missing}") from None
            raise
        known = models(root, self._provider)
        self._check_model(known, prompt)
        # A proxy cannot reach this machine's loopback, and must not see the key in clear.
        passed = _CERTIFICATES if local else (*_CERTIFICATES, *_PROXIES, *map(str.lower, _PROXIES))
        settings = {
            "retry": {"maxRetries": 3, "baseDelayMs": round(self.retry_delay_s * 1000)},
            # Warming spends money outside any turn, where the limit cannot see it.
            "cacheWarming": "off",
            "transport": "sse",
        }
        providers = {self._provider: self._provider_config(listed=self._model_id in known)}
        return Launch(
            node=node.path,
            root=root,
            arguments=(
                "--provider",
                self._provider,
                "--model",
                self._model_id,
                "--thinking",
                self.thinking_level,
            ),
            config={"settings.json": settings, "models.json": {"providers": providers}},
            environment={name: os.environ[name] for name in passed if name in os.environ}
            | {KEY_VARIABLE: self._key()},
            system=prompt.system,
        )

    def _key(self) -> str:
        name = self._key_variable
        # What stands here may be the key itself, given by mistake, so it is not repeated.
        if self.api_key_env is not None and (
            not name.isidentifier() or (len(name) > 24 and not name.isupper() and name not in os.environ)
        ):
            raise Refused(
                "api_key_env must name the environment variable that holds the key, such as "
                f"{key_variable(self._provider)}. Never give the key itself."
            )
        key = os.environ.get(name, "").strip()
        if not key:
            raise Refused(
                f"No API key: {name} is {'empty' if name in os.environ else 'not set'}. "
                f"Run `export {name}=...`, or name another variable with --agent.api-key-env."
            )
        if not re.fullmatch(r"[!-~]+", key):
            raise Refused(f"The key in {name} holds a space or a character that is not ASCII. Copy it again.")
        return key

    def _check_model(self, known: dict[str, Model], prompt: Prompt) -> None:
        if not re.fullmatch(r"[^\s-]\S*", self._model_id):
            raise Refused(f"model {self.model!r} is not a model's name. Use, for example, gpt-5.6-luna.")
        if (self.input_usd_per_mtok is None) != (self.output_usd_per_mtok is None):
            raise Refused("Only one price is set. Set both input_usd_per_mtok and output_usd_per_mtok.")
        model = known.get(self._model_id)
        if self.input_usd_per_mtok is None and not (model and model.priced):
            near = [] if model else get_close_matches(self._model_id, known, n=1)
            raise Refused(
                f"Pi {PI_VERSION} has no price for {self.model!r}, so max_cost_usd could not limit it. "
                + "".join(f"Did you mean '{self._provider}/{name}'? " for name in near)
                + "To use it, give its prices in US dollars per million tokens (0 if it is free): "
                "--set input_usd_per_mtok=X --set output_usd_per_mtok=Y."
            )
        if model is None:
            return
        # Pi would change the level silently, and the run's record would be wrong.
        if self.thinking_level not in model.thinking_levels:
            raise Refused(
                f"{self.model} has no thinking level {self.thinking_level!r}. "
                f"Set --agent.thinking-level to one of: {', '.join(model.thinking_levels)}."
            )
        if not model.sees_images and any(isinstance(part, Image) for part in prompt.content):
            raise Refused(f"The prompt holds images, which {self.model} cannot see. Choose another model.")

    def _provider_config(self, *, listed: bool) -> dict[str, Any]:
        config: dict[str, Any] = {"apiKey": f"${KEY_VARIABLE}"}
        if self.base_url is not None:
            config["baseUrl"] = self.base_url.rstrip("/")
        if self.input_usd_per_mtok is None:
            return config
        cost = dict.fromkeys(("input", "cacheRead", "cacheWrite"), self.input_usd_per_mtok)
        priced: dict[str, Any] = {"cost": {**cost, "output": self.output_usd_per_mtok, "tiers": []}}
        if listed:
            return config | {"modelOverrides": {self._model_id: priced}}
        abilities = {
            "reasoning": self.thinking_level != "off",
            "thinkingLevelMap": {"xhigh": "xhigh", "max": "max"},
            "input": ["text", "image"],
        }
        return config | {"models": [{"id": self._model_id, **abilities, **priced}]}

    def _advice(self, error: str) -> str:
        if re.search(r"\b40[13]\b", error):
            return f"\nCheck the key in {self._key_variable}."
        if re.search(r"\b404\b|Connection error", error):
            return (
                f"\nCheck that {self.base_url or self._provider} can be reached and serves {self._model_id}."
            )
        return ""


def _converse(conversation: Conversation, launch: Launch, folder: Path) -> Stop | PiEnded:
    try:
        conversation.check_clock()
        with running(launch, folder, conversation.check_clock) as link:
            while True:
                link.send(conversation.answer(link.receive()))
    except (Stop, PiEnded) as ending:
        return ending
    finally:
        conversation.close_step()


def _host(base_url: str) -> str:
    example = "Use, for example, http://localhost:8000/v1."
    # The run records base_url, so it may hold no secret, and one that does is not repeated.
    if re.search(r"[@?#]", base_url):
        raise Refused(
            f"base_url must hold no user, password or query: the key goes in api_key_env. {example}"
        )
    try:
        url = urlsplit(base_url)
        if (
            url.scheme in ("http", "https")
            and url.hostname
            and url.port != 0
            and not re.search(r"\s", base_url)
        ):
            return url.hostname
    except ValueError:
        pass
    raise Refused(f"base_url {base_url!r} is not an http or https URL. {example}")
