"""Seeds as people write them: `0-49`, `1, 2, 5-9`, a number or a list."""

import itertools
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

MAX_SEEDS = 100_000
MAX_SEED = 2**32 - 1

_EXAMPLE = 'Write seeds as in "0-49" or "1, 2, 5-9".'
_DASH = re.compile(r"\s*[-\u2010-\u2015\u2212]\s*")
_PART = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")


def parse_seeds(value: object) -> tuple[int, ...]:
    """In ascending order. Raises `ValueError`."""
    seeds: list[int] = []
    for span in _spans(value):
        if span.stop - 1 > MAX_SEED:
            raise ValueError(f"the seed {span.stop - 1} is too large. The largest is {MAX_SEED}.")
        if len(seeds) + len(span) > MAX_SEEDS:
            raise ValueError(f"more than {MAX_SEEDS:,} seeds. Split them between runs.")
        seeds += span
    if not seeds:
        raise ValueError(f"no seeds are given. {_EXAMPLE}")
    seeds.sort()
    if repeated := sorted({a for a, b in itertools.pairwise(seeds) if a == b}):
        raise ValueError(
            f"given twice: {format_seeds(repeated)}. An episode counts once; remove the repeats."
        )
    return tuple(seeds)


def format_seeds(seeds: Sequence[int]) -> str:
    """The short form that `parse_seeds` reads back."""
    runs = itertools.groupby(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0])
    spans = ([seed for _, seed in run] for _, run in runs)
    return ",".join(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)


def _spans(value: object) -> Iterable[range]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict) else [value]
    for item in items:
        if isinstance(item, str):
            text = item.strip()
            text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
            yield from map(_span, filter(None, re.split(r"[,;\s]+", _DASH.sub("-", text))))
        elif isinstance(item, Integral) and not isinstance(item, bool) and int(item) >= 0:
            yield range(int(item), int(item) + 1)
        else:
            raise ValueError(f"{item!r:.40} is not a seed, which is a whole number from 0 up. {_EXAMPLE}")


def _span(text: str) -> range:
    match = _PART.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r:.40} is not a seed or a range. {_EXAMPLE}")
    if re.fullmatch(r"0[0-9]{2}", match[1]):
        raise ValueError(
            f"{text!r} looks like part of a number with a thousands separator. Write 1000, not 1,000."
        )
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise ValueError(f"the range {text} runs backwards. Write {last}-{first}.")
    return range(first, last + 1)


Seeds = Annotated[tuple[int, ...], BeforeValidator(parse_seeds), PlainSerializer(format_seeds)]
