"""A reply as plain text: without its reasoning block, Markdown, LaTeX and typography."""

import json
import re
import unicodedata

ANSWER_TAG = "\ue000"
"""Stands before what the reply's markup gives as its answer: `\\boxed{}`, `<answer>` or a JSON field."""

_THOUGHT = r"(?:think|thinking|thought|reasoning|scratchpad)"
_BRACED = r"\{((?:[^{}]|\{[^{}]*\})*+)\}"
_SUPERSCRIPTS = "\u2070\u00b9\u00b2\u00b3\u2074-\u2079\u207a\u207b"

_REWRITES = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        # Typography.
        (r"[\u2018\u2019]", "'"),
        (r"[\u201c\u201d\u00ab\u00bb]", '"'),
        (r"[\u2010-\u2013\u2212]", "-"),
        (r"(?<!\w)\u2014(?=\.?\d)", "-"),
        (r"\u2014", " - "),
        (r"\u2044", "/"),
        # Markdown and HTML.
        (r"^ *(?:```|~~~)[a-z]* *$|^ *[-=]{3,} *$|~~[^~\n]+~~|</?(?:b|i|p|em|strong|code)>", ""),
        (r"(?i)<(?:final_)?answer>", ANSWER_TAG),
        (r"(?<=: )<(-?[\d.]+|[A-Z])>", r"\1"),
        (r"(?i)</(?:final_)?answer>", "\n"),
        (r"^ *(?:(?:#+|[-*\u2022]) +|> +(?![\d.]+\W*$))+", ""),
        (r"(?<![^\W_])[*`_]++|(?<![*`_])[*`_]++(?![^\W_])", ""),
        # LaTeX.
        (r"(?<=\d)(?:\{,\}|,?\\[,!])(?=\d{3}(?!\d))", ","),
        (r"\\[,;:! ]|\\(?:quad|left|right|displaystyle)\b", " "),
        (rf"\\(?:text|math|operatorname)[a-z]*{_BRACED}", r"\1"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac(?:\{(-?[\d.]+)\}|(\d))(?:\{([\d.]+)\}|(\d))", r"\1\2/\3\4"),
        (r"\^\{?\\circ\}?", "\N{DEGREE SIGN}"),
        (r"\^\{([+-]?\d+)\}", r"^\1"),
        (rf"\\(?:boxed|fbox) *{_BRACED}", rf"{ANSWER_TAG}\1"),
        (r"\\(?:times|cdot)", "\N{MULTIPLICATION SIGN}"),
        (r"\\approx", "\N{ALMOST EQUAL TO}"),
        (r"\\[()\[\]]|\$\$|\\(?=[%$])", ""),
        (r"\$([^$\n]+)\$(?!\d)", r"\1"),
    )
]


def plain_text(reply: str) -> str:
    """The lines that are not blank, each with single spaces."""
    # A chat template may open the reasoning block itself, and a reply that is cut short never closes it.
    text = re.sub(rf"(?is)<({_THOUGHT})>.*?(?:</\1>|\Z)", "\n", reply.replace(ANSWER_TAG, ""))
    text = re.split(rf"(?i)</{_THOUGHT}>", text)[-1]
    text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", ",", _json_answer(text))
    # Normalising alone would run an exponent or a fraction into the digit before it.
    text = re.sub(rf"[{_SUPERSCRIPTS}]+", r"^\g<0>", text)
    text = re.sub(r"(?<=\d)[\u00bc-\u00be\u2150-\u215e]", r" \g<0>", text)
    text = _tidy(re.sub(r"[\u200b-\u200d\ufe0f\ufeff]", "", unicodedata.normalize("NFKC", text)))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _tidy(text)


def _tidy(text: str) -> str:
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def _json_answer(text: str) -> str:
    """A reply that is one JSON object with an `answer` is that field alone."""
    try:
        fields = json.loads(text.strip().strip("`").removeprefix("json"), parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return text
    for name, value in fields.items() if isinstance(fields, dict) else ():
        if name.lower() in ("answer", "final_answer"):
            return f"{ANSWER_TAG}{value}"
    return text
