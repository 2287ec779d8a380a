"""The usual graders. Each takes the key, and returns a function from an outcome to a score from 0 to 1."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Protocol

from dimos_scorers.graders.parsing import (
    InvalidAnswer,
    final_answer,
    first_number,
    integer_answer,
    one_of,
)


class Answered(Protocol):
    @property
    def answer(self) -> str: ...


Grader = Callable[[Answered], float]


def exact(expected: str | int) -> Grader:
    """Text, apart from case, spacing and a full stop. An integer is the reply, or its last `ANSWER:` line."""
    if isinstance(expected, bool) or not isinstance(expected, str | int):
        raise TypeError(f"exact takes text or an integer, not {expected!r}. Use yes_no or numeric.")

    def grade(outcome: Answered) -> float:
        if isinstance(expected, str):
            if not (said := _plain(final_answer(outcome.answer))):
                raise InvalidAnswer("The reply is empty.")
            return float(said == _plain(final_answer(expected)))
        bare = re.fullmatch(r"[\s*`]*[+-]?\d+[\s*`.]*", outcome.answer)
        return float(integer_answer(f"ANSWER: {bare[0].strip()}" if bare else outcome.answer) == expected)

    return grade


def numeric(expected: float, tolerance: float = 0.0) -> Grader:
    """1 if the reply's `first_number` is within `tolerance`, inclusive."""
    if not (math.isfinite(expected) and tolerance >= 0):
        raise ValueError(f"numeric needs a finite key and a tolerance of 0 or more: {expected}, {tolerance}.")
    # 1.1 - 1.0 is a little over 0.1.
    allowed = tolerance + 4 * math.ulp(abs(expected) + tolerance)
    return lambda outcome: float(abs(first_number(outcome.answer) - expected) <= allowed)


def within(expected: float, band: float) -> Grader:
    """Falls in a straight line from 1, at the key, to 0 at `band` away from it."""
    if not (math.isfinite(expected) and 0 < band < math.inf):
        raise ValueError(f"within needs a finite key and a positive band: {expected}, {band}.")
    return lambda outcome: max(0.0, 1 - abs(first_number(outcome.answer) - expected) / band)


def choice(expected: str, options: Sequence[str] = ("A", "B", "C", "D")) -> Grader:
    """1 if the reply names this option, and no other."""
    options = list(options)
    if not all(isinstance(option, str) and option for option in options):
        raise TypeError(f"choice takes its options as text, not {options!r:.80}.")
    if expected not in options:
        raise ValueError(f"The key {expected!r} is not among the options: {', '.join(options)}.")
    return lambda outcome: float(one_of(outcome.answer, options) == expected)


def yes_no(expected: bool) -> Grader:
    """An opening "Yes," or "No." decides. Otherwise the reply must hold just one of the two words."""
    if not isinstance(expected, bool):
        raise TypeError(f"yes_no takes True or False, not {expected!r}.")

    def grade(outcome: Answered) -> float:
        opening = re.match(r"(yes|no)[,.!:;]", final_answer(outcome.answer), re.IGNORECASE)
        said = opening[1].lower() if opening else one_of(outcome.answer, ("yes", "no"))
        return float((said == "yes") == expected)

    return grade


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")
