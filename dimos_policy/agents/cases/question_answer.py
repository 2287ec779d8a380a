"""One model call, with the environment's data encoded into the prompt."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from dimos_policy.agents.agent import Prompt, Tool
from dimos_policy.agents.cases.case_agent import CaseEnvironment, Kind, PiOnCases
from dimos_policy.agents.cases.encoding import agent_encode
from dimos_policy.episode.source import Source, locate
from dimos_policy.errors import Refused
from dimos_policy.importing import load_attribute
from dimos_policy.store.steps import Content, Image
from dimos_runtime.memory.errors import UnreadableData
from dimos_runtime.memory.observation import Observation
from dimos_runtime.memory.stream import Stream

Encoder = Callable[[Any], Sequence[Content]]


class QuestionAnswer(PiOnCases):
    name: ClassVar[str] = "question_answer"

    system_prompt: str = "Answer the question from the data given. Lengths are metres, and times are seconds."
    encode: str | None = None
    """`module:attr` or `file.py:attr` of a function to use in place of `agent_encode`."""
    max_images: int = Field(default=8, ge=1)
    """For each stream whose messages become images. They are spread evenly, and the last is among them."""
    max_items: int = Field(default=100, ge=1)
    """For each other stream."""

    def check(self) -> None:
        _ = self._encoder  # Loading it refuses a wrong one.
        super().check()

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"encode_sha256": self._encoder_digest} if self.encode else {})

    @cached_property
    def _encoder_digest(self) -> str | None:
        """Taken once, as the encoder is imported once."""
        return self._source().digest()

    def why_unusable(self, kind: Kind, has_skills: bool) -> str | None:
        return "it makes one call, and cannot drive a robot. Use pi or mcp_client." if kind == "Sim" else None

    def shows_images(self, kind: Kind, streams: Sequence[Stream]) -> bool:
        try:
            return kind == "ImageFile" or any(_becomes_images(stream, self._encoder) for stream in streams)
        except Exception as error:  # noqa: BLE001 - A user's encoder may fail in any way.
            raise Refused(f"encode: the encoder failed: {error!r}. Correct it.") from None

    def equip(self, instruction: Sequence[Content], env: CaseEnvironment) -> tuple[Prompt, Sequence[Tool]]:
        encoder, streams = self._encoder, env.streams()
        start = min((stream.order_by("ts").first().ts for stream in streams), default=0.0)
        data = [part for stream in streams for part in self._show(stream, start, encoder)]
        return Prompt(self.system_prompt, [*env.images(), *data, *instruction]), ()

    def _show(self, stream: Stream, start: float, encoder: Encoder) -> Iterator[Content]:
        count = stream.count()
        pictures = _becomes_images(stream, encoder)
        shown = min(count, self.max_images if pictures else self.max_items)
        chosen = set(np.linspace(count - 1, 0, shown).round().astype(int).tolist())
        yield f"Stream {stream.name}: {shown} of {count} observations."
        for index, observation in enumerate(stream):
            if index in chosen:
                parts, pose = _encode(observation, encoder), observation.pose
                where = (
                    f", from x={pose.x:.2f} y={pose.y:.2f} yaw={pose.yaw:.2f}" if pose and pictures else ""
                )
                texts = [part for part in parts if isinstance(part, str)]
                yield " ".join([f"t={observation.ts - start:.2f}{where}:", *texts])
                yield from (part for part in parts if isinstance(part, Image))

    def _source(self) -> Source:
        return locate(str(self.encode), Path.cwd(), "encoder")

    @cached_property
    def _encoder(self) -> Encoder:
        if self.encode is None:
            return agent_encode
        try:
            self._source()  # It refuses a reference that is not written as one.
            encoder: Encoder = load_attribute(self.encode, callable)[0]
        except Refused as refusal:
            raise Refused(f"encode: {refusal}") from None
        if not callable(encoder):
            raise Refused(f"encode: {self.encode} is not a function. Name one from a message to a list.")
        return encoder


def _becomes_images(stream: Stream, encoder: Encoder) -> bool:
    return any(isinstance(part, Image) for part in _encode(stream.first(), encoder))


def _encode(observation: Observation, encoder: Encoder) -> Sequence[Content]:
    try:
        parts = encoder(observation.data)
    except UnreadableData:
        return ["(data of a type that cannot be read)"]
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str | Image) for part in parts):
        raise TypeError(f"An encoder returns a list of strings and dimos_policy.Image, not {parts!r:.80}.")
    return parts
