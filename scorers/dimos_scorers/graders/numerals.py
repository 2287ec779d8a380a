"""A number as it is written in plain text, read whole: its sign, fraction, exponent and scale."""

import math
import re
from decimal import Decimal

_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")

NUMERAL = re.compile(
    rf"""
    (?<![\w.^])(?<!\^-)(?P<sign>[+-]\$?|(?:minus|negative)\ |(?<![\w)]\ )(?<!\n)-\ )?
    (?:(?P<whole>\d{{1,9}})\ (?=\d{{1,3}}/\d))?
    (?P<digits>(?>(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[+-]?\d{{1,3}}(?!\d))?))
    (?:\ ?/\ ?(?P<divisor>(?>\d+(?:\.\d+)?)))?
    (?:\ ?[x*\u00d7\u00b7]\ ?10\^(?P<exponent>[+-]?\d{{1,3}})(?!\d))?
    (?:\ (?P<scale>{"|".join(_SCALES)})\b)?
    (?!st\b|nd\b|rd\b|th\b)
    """,
    re.VERBOSE | re.IGNORECASE,
)
NUMBER = re.compile(
    rf"{NUMERAL.pattern}|(?<!the\ )(?<!these\ )(?<!those\ )(?<!all\ )\b(?P<word>(?a:{'|'.join(_WORDS)}))\b",
    NUMERAL.flags,
)
"""Also a small number in words, which can repeat an answer or contradict it."""


def value_of(found: re.Match[str]) -> Decimal | None:
    """Of a match of `NUMERAL` or `NUMBER`. None if it has no finite value."""
    if not found["digits"]:
        return Decimal(2 + _WORDS.index(found["word"].casefold()))
    digits, divisor = found["digits"].replace(",", ""), Decimal(found["divisor"] or 1)
    if not (math.isfinite(float(digits)) and 0 < float(divisor) < math.inf):
        return None
    value = Decimal(digits)
    if found["divisor"]:
        value = int(found["whole"] or 0) + value / divisor
    if found["exponent"] or found["scale"]:
        value = value.scaleb(int(found["exponent"] or 0)) * _SCALES.get((found["scale"] or "").lower(), 1)
    if not math.isfinite(value):
        return None
    return value.copy_negate() if found["sign"] and not found["sign"].startswith("+") else value
