"""What a cell showed, cut to what a model can take."""

import base64
import binascii
import io
import re
from typing import Any

import PIL.Image

from dimos_policy.store.steps import Content, Image

MAX_CHARACTERS = 32_000
MAX_IMAGES = 8
_MAX_IMAGE_BYTES = 4 << 20
_MAX_IMAGE_SIDE = 4096
_FORMATS = {"image/png": "PNG", "image/jpeg": "JPEG"}
_ROOM_FOR_NOTES = 1000
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class CellOutput:
    """Keeps the start and the end of the text. The kernel is untrusted, so any message may be nonsense."""

    def __init__(self) -> None:
        self.failed = False
        self._head = self._tail = ""
        self._length = 0
        self._images: list[Image] = []
        self._images_dropped = 0

    def add(self, kind: object, content: Any) -> None:
        match kind, content:
            case "stream", {"text": str(text)}:
                self._write(text)
            case "error", {"traceback": list(lines)}:
                self.failed = True
                self._write("\n".join(str(line).rstrip("\n") for line in lines) + "\n")
            case "execute_result" | "display_data", {"data": dict(data)}:
                shown = len(self._images)
                if media_type := next((each for each in _FORMATS if each in data), None):
                    self._add_image(data[media_type], media_type)
                # Images follow all the text, so each leaves its number where it was displayed.
                self._write(
                    f"[picture {shown + 1}]\n" if self._images[shown:] else f"{data.get('text/plain', '')}\n"
                )

    def content(self, note: str | None = None) -> list[Content]:
        left_out = self._length - len(self._head) - len(self._tail)
        parts = [self._head + (f"\n[{left_out:,} characters left out]\n" if left_out else "") + self._tail]
        if self._images_dropped:
            limits = (
                f"{MAX_IMAGES} a cell, each a valid PNG or JPEG of at most {_MAX_IMAGE_SIDE} px and 4 MiB"
            )
            parts.append(f"[{self._images_dropped} images left out. The limit is {limits}.]")
        text = "\n".join(part.rstrip() for part in [*parts, note or ""] if part.strip())
        text = _ESCAPES.sub("", text).encode("utf-8", "replace").decode()
        return [text or "(no output)", *self._images]

    def _write(self, text: str) -> None:
        half = (MAX_CHARACTERS - _ROOM_FOR_NOTES) // 2
        room = half - len(self._head)
        self._length += len(text)
        self._head += text[:room]
        self._tail = (self._tail + text[room:][-half:])[-half:]

    def _add_image(self, encoded: object, media_type: str) -> None:
        """A broken image would make the provider refuse the whole conversation."""
        try:
            if len(self._images) >= MAX_IMAGES or not isinstance(encoded, str):
                raise ValueError
            data = base64.b64decode(encoded)
            with PIL.Image.open(io.BytesIO(data), formats=[_FORMATS[media_type]]) as image:
                if len(data) > _MAX_IMAGE_BYTES or max(image.size) > _MAX_IMAGE_SIDE:
                    raise ValueError
                image.load()
        except (ValueError, OSError, SyntaxError, binascii.Error, PIL.Image.DecompressionBombError):
            self._images_dropped += 1
        else:
            self._images.append(Image(data=data, media_type=media_type))
