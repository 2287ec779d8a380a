"""What an agent's last message says. A reply that hedges is invalid, and is never given its better half."""

import re
from collections.abc import Sequence
from decimal import Decimal

from dimos_scorers.graders.markup import ANSWER_TAG, plain_text
from dimos_scorers.graders.numerals import NUMBER, NUMERAL, value_of
from dimos_scorers.graders.reading import InvalidAnswer as InvalidAnswer
from dimos_scorers.graders.reading import NoneNamed, Reply, tag_answers

ANSWER_MARKER = "ANSWER:"

_INTEGER = re.compile(r"""["'(\[]?([+-]?(?:[0-9]{1,100}|[0-9]{1,3}(?:,[0-9]{3}){1,30}))\.?["')\]]?\.?""")

# "A chair", "I see" and "no idea" are no options. Before one of these words, or none, they are.
_AFTER_A_LETTER = "is|was|or|and|nor|because|since|as|if|but|seems|would|could|might|may|too|also"
_EVERYDAY = {
    "a": _AFTER_A_LETTER,
    "i": "is|or|and|nor|because|since",
    "no": f"{_AFTER_A_LETTER}|it|the|there|i|they|this|that|not|otherwise",
}


def integer_answer(text: str, marker: str = ANSWER_MARKER) -> int:
    """For a question that dictates its last line, as in `ANSWER: 4`. An earlier, other number is a conflict."""
    *earlier, last = plain_text(text).split("\n")
    sign = rf"(?<!\w){re.escape(plain_text(marker).lstrip('#> '))}"
    final = re.fullmatch(rf"[#>\s{ANSWER_TAG}-]*(?:final )?{sign}(.*)", last, re.IGNORECASE)
    if final is None:
        raise InvalidAnswer(f"The reply does not end with a line such as `{marker} 4`.")
    written = final[1].replace(ANSWER_TAG, "").strip()
    if not (digits := _INTEGER.fullmatch(written)):
        raise InvalidAnswer(f"The answer {written!r:.80} is not an integer.")
    said, before = int(digits[1].replace(",", "")), "\n".join(earlier)
    for found in re.finditer(rf"(?:{sign}|{ANSWER_TAG})[\s\"'(\[]*", before, re.IGNORECASE):
        if (other := NUMERAL.match(before, found.end())) and value_of(other) != said:
            raise InvalidAnswer(f"The reply gives conflicting answers: {other[0]:.40} and {said}.")
    return said


def the_number(text: str) -> Decimal:
    """The one number that the reply gives as its answer."""
    return _in_digits(Reply(text, "number", NUMBER, value_of).answer(), text)


def first_number(text: str) -> float:
    """The number that the reply `text` gives as its answer or, where it has several, the first of them.

    It looks after the last `ANSWER:`, if there is one. A refusal, a range and "4 or 5" raise `InvalidAnswer`.
    """
    try:
        return float(the_number(text))
    except InvalidAnswer:
        reply = Reply(text, "number", NUMERAL, value_of)
        return float(_in_digits(reply.first(), text))


def one_of(text: str, options: Sequence[str]) -> str:
    """The option that the reply chooses."""
    by_length = sorted(options, key=len, reverse=True)
    pattern = re.compile("|".join(f"({_option_pattern(option, options)})" for option in by_length))
    short = all(len(option) == 1 or option.lower() in ("yes", "no") for option in options)
    reply = Reply(
        text, "letter" if short else "phrase", pattern, lambda hit: by_length[(hit.lastindex or 1) - 1]
    )
    try:
        return reply.answer()
    except NoneNamed:
        raise InvalidAnswer(f"The reply names none of: {', '.join(options)}.") from None


def says(text: str, expected: str) -> bool:
    """Whether the reply's answer is this text, apart from case, spacing and what is wrapped around it."""
    # What is markup at the start of a line is text after a marker.
    keys = {
        tag_answers(lead + expected.casefold()).rpartition(ANSWER_TAG)[2]
        for lead in ("", f"{ANSWER_MARKER} ")
    }
    spellings = [r"\s+".join(map(re.escape, (key.removesuffix(".") or key).split())) for key in keys if key]
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(sorted(spellings, key=len, reverse=True)) or '(?!)'})(?!\w)")
    try:
        return Reply(text.casefold(), "text", pattern, lambda _: True).answer()
    except NoneNamed:
        return False


def _in_digits(number: Decimal | None, text: str) -> Decimal:
    """Words are not read whole: the "four" of "sixty-four" is no answer."""
    if number is None or number not in map(value_of, NUMERAL.finditer(plain_text(text))):
        raise InvalidAnswer("The reply's answer is not a finite number in digits.")
    return number


def _option_pattern(option: str, options: Sequence[str]) -> str:
    """A letter in the other case counts only where it stands alone, as in `ANSWER: b`."""
    word = re.escape(plain_text(option) or option)
    start, end = r"(?<!\w)(?<!\w['.-])" if option[0].isalpha() else r"(?<![\w.-])", r"(?!\w|['.-]\w)"
    if following := _EVERYDAY.get(option.lower()):
        end += rf"(?! (?!(?i:{following})\b)[\w\"'])"
    if len(option) > 1:
        return rf"{start}(?i:{word}){end}"
    alone = rf"(?:^|(?<=[{ANSWER_TAG}(\"'\n])|(?<=ption )|(?<=\bis ))(?i:{word})(?=[).!\"']|$|\n)(?!\.\w)"
    return rf"{start}{word}{end}" + ("" if option.swapcase() in options else f"|{alone}")
