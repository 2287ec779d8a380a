"""Many moments of a trial as one labelled picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from dimos_runtime.wire.frame import Frame

# Models shrink a picture that is much wider than this, and the labels with it.
_MAX_WIDTH = 1572
_TILE, _LABEL, _GAP, _FONT = 256, 22, 6, 15
_INK, _ALARM, _PAPER = (0, 0, 0), (200, 0, 0), (255, 255, 255)


@dataclass(frozen=True)
class Moment:
    label: str
    failed: bool
    frames: Sequence[Frame]
    """Shown side by side."""


def draw_sheet(title: str, moments: Sequence[Moment]) -> Image.Image:
    """Moments run left to right, then down."""
    strips = [[_tile(frame) for frame in moment.frames] for moment in moments]
    width = max((sum(tile.width for tile in strip) for strip in strips), default=2 * _TILE) + _GAP
    height = _LABEL + _TILE + _GAP
    columns = max(1, min(len(moments), _MAX_WIDTH // width))
    font = ImageFont.load_default(_FONT)
    rows = math.ceil(len(moments) / columns)
    size = (max(columns * width, int(font.getlength(title)) + _GAP), _LABEL + rows * height)
    sheet = Image.new("RGB", size, _PAPER)
    ImageDraw.Draw(sheet).text((2, 2), title, _INK, font)
    for index, (moment, strip) in enumerate(zip(moments, strips, strict=True)):
        left, top = index % columns * width, _LABEL + index // columns * height
        label = Image.new("RGB", (width - _GAP, _LABEL), _ALARM if moment.failed else _INK)
        ImageDraw.Draw(label).text((4, 2), moment.label, _PAPER, font)
        sheet.paste(label, (left, top))
        for tile in strip:
            sheet.paste(tile, (left, top + _LABEL))
            left += tile.width
    return sheet


def _tile(frame: Frame) -> Image.Image:
    rows, columns = frame.depth.shape
    method = Image.Resampling.NEAREST if rows < _TILE else Image.Resampling.LANCZOS
    return Image.fromarray(frame.rgb).resize((max(1, columns * _TILE // rows), _TILE), method)
