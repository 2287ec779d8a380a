"""Images as PNG bytes."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def encode_png(rgb: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, format="PNG")
    return buffer.getvalue()
