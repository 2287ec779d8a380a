"""Image files, checked whole: a broken one would make the provider refuse the request."""

import io
from pathlib import Path

from dimos_policy.errors import Refused
from dimos_policy.store.steps import Image

_MAX_IMAGE_BYTES = 20 << 20


def read_image(path: Path, field: str) -> Image:
    import PIL.Image

    try:
        if path.stat().st_size > _MAX_IMAGE_BYTES:
            raise Refused(f"{field}: {path} is over {_MAX_IMAGE_BYTES >> 20} MiB. Scale it down.")
        data = path.read_bytes()
    except OSError as error:
        raise Refused(f"{field}: {path} cannot be read: {error.strerror}.") from None
    try:
        with PIL.Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"]) as image:
            image.load()
            return Image(data=data, media_type=f"image/{str(image.format).lower().replace('mpo', 'jpeg')}")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        raise Refused(f"{field}: {path} is not a whole PNG, JPEG, GIF or WebP image. Convert it.") from None
