"""What a cell showed, cut to what a model can take."""

import base64
import binascii
import io
import re

import PIL.Image

from dimos_policy.store.steps import Content, Image

MAX_CHARACTERS = 32_000
MAX_IMAGES = 8
_MAX_IMAGE_BYTES = 4 << 20
_MAX_IMAGE_SIDE = 4096
_FORMATS = {"image/png": "PNG", "image/jpeg": "JPEG"}
_MAX_NAMED = 10
_ROOM_FOR_NOTES = 1000
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class CellOutput:
    """Keeps the start and the end of the text. The kernel is untrusted, so any message may be nonsense."""

    def __init__(self) -> None:
        self._head = self._tail = ""
        self._length = 0
        self._images: list[Image] = []
        self._dropped: list[int] = []

    def add_picture(self, content: object) -> None:
        match content:
            case {"number": int(number), "type": str(media_type), "data": data} if media_type in _FORMATS:
                image = _valid_image(data, media_type) if len(self._images) < MAX_IMAGES else None
                if image is not None:
                    self._images.append(image)
                elif len(self._dropped) <= _MAX_NAMED:
                    self._dropped.append(number)

    def content(self, note: str | None = None) -> list[Content]:
        left_out = self._length - len(self._head) - len(self._tail)
        parts = [self._head + (f"\n[{left_out:,} characters left out]\n" if left_out else "") + self._tail]
        if self._dropped:
            numbers = ", ".join(f"{number!s:.6}" for number in self._dropped[:_MAX_NAMED])
            more = " and more" if self._dropped[_MAX_NAMED:] else ""
            limits = (
                f"{MAX_IMAGES} a cell, each a valid PNG or JPEG of at most {_MAX_IMAGE_SIDE} px and 4 MiB"
            )
            parts.append(f"[Pictures left out: {numbers}{more}. The limit is {limits}.]")
        text = "\n".join(part.rstrip() for part in [*parts, note or ""] if part.strip())
        return [_ESCAPES.sub("", text) or "(no output)", *self._images]

    def write(self, text: str) -> None:
        half = (MAX_CHARACTERS - _ROOM_FOR_NOTES) // 2
        room = half - len(self._head)
        self._length += len(text)
        self._head += text[:room]
        self._tail = (self._tail + text[room:][-half:])[-half:]


def _valid_image(encoded: object, media_type: str) -> Image | None:
    """A broken image would make the provider refuse the whole conversation."""
    if not isinstance(encoded, str):
        return None
    try:
        data = base64.b64decode(encoded)
        with PIL.Image.open(io.BytesIO(data), formats=[_FORMATS[media_type]]) as image:
            if len(data) > _MAX_IMAGE_BYTES or max(image.size) > _MAX_IMAGE_SIDE:
                return None
            image.load()
    except (ValueError, OSError, SyntaxError, binascii.Error, PIL.Image.DecompressionBombError):
        return None
    return Image(data=data, media_type=media_type)
