"""What an agent's last message says. A reply that hedges is invalid, and is never given its better half."""

import re
from collections.abc import Sequence

ANSWER_MARKER = "ANSWER:"

_EMPHASIS = re.compile(r"[*`_]+")
_INTEGER = re.compile(r"([+-]?[0-9]{1,100})\.?")
_NUMBER = re.compile(r"(?<![\w.])[+-]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][+-]?\d+)?")


class InvalidAnswer(ValueError):
    """The reply holds no answer that can be read. The case scores 0, and is counted as invalid."""


def integer_answer(text: str, marker: str = ANSWER_MARKER) -> int:
    """From the last line, as in `ANSWER: 4`. An earlier marker with another number is a conflict."""
    lines, sign = _lines(text), _sign(marker)
    final = re.fullmatch(rf"[#>\s-]*{sign}(.*)", lines[-1], re.IGNORECASE) if lines else None
    if final is None:
        raise InvalidAnswer(f"The reply does not end with a line such as `{marker} 4`.")
    if not (digits := _INTEGER.fullmatch(final[1].strip())):
        raise InvalidAnswer(f"The answer {final[1].strip()!r:.80} is not an integer.")
    for line in lines[:-1]:
        for other in re.finditer(rf"{sign}\s*({_NUMBER.pattern})", line, re.IGNORECASE):
            if _value(other[1]) != float(digits[1]):
                raise InvalidAnswer(f"The reply gives conflicting answers: {other[1]:.40} and {digits[1]}.")
    return int(digits[1])


def final_answer(text: str) -> str:
    """What follows the last `ANSWER:`, or with no such marker the whole reply, less emphasis."""
    return re.split(_sign(ANSWER_MARKER), "\n".join(_lines(text)), flags=re.IGNORECASE)[-1].strip()


def first_number(text: str) -> float:
    """The first number after the last `ANSWER:`, or with no such marker the first in the reply."""
    if found := _NUMBER.search(final_answer(text)):
        return _value(found[0])
    raise InvalidAnswer("The reply holds no number.")


def one_of(text: str, options: Sequence[str]) -> str:
    """The only option that the answer names. In a sentence, a one-letter option must match in case too."""
    answer = final_answer(text)
    for option in options:
        if answer.strip("().! ").casefold() == option.casefold():
            return option
    by_length = sorted(options, key=len, reverse=True)
    pattern = "|".join(f"({re.escape(o)})" if len(o) == 1 else f"((?i:{re.escape(o)}))" for o in by_length)
    named = {
        by_length[(hit.lastindex or 1) - 1] for hit in re.finditer(rf"(?<!\w)(?:{pattern})(?!\w)", answer)
    }
    if len(named) != 1:
        raise InvalidAnswer(f"The reply names {'several' if named else 'none'} of: {', '.join(options)}.")
    return named.pop()


def _lines(text: str) -> list[str]:
    plain = _unemphasised(text).replace("\N{MINUS SIGN}", "-")
    return [line.strip() for line in plain.splitlines() if line.strip()]


def _unemphasised(text: str) -> str:
    """Between two digits or letters, a star or an underscore is part of the answer."""

    def kept(run: re.Match[str]) -> str:
        inside = text[run.start() - 1 : run.start()].isalnum() and text[run.end() : run.end() + 1].isalnum()
        return run[0] if inside else ""

    return _EMPHASIS.sub(kept, text)


def _sign(marker: str) -> str:
    return rf"(?<!\w){re.escape(_unemphasised(marker).strip().lstrip('#> '))}"


def _value(number: str) -> float:
    return float(number.replace(",", ""))
