"""Finding the one answer that a reply commits to, whatever the kind of answer.

It is where the reply labels it, or else where the reply concludes or opens with it, or else the only one that the
reply names. What follows it may explain it, and may not take it back or offer another.
"""

import re
from collections.abc import Callable, Hashable
from typing import Generic, Literal, TypeVar

from dimos_scorers.graders import wording
from dimos_scorers.graders.markup import ANSWER_TAG, plain_text

Value = TypeVar("Value", bound=Hashable)
Kind = Literal["number", "letter", "phrase", "text"]
"""A letter, like yes and no, is too short to be picked out of just any sentence. A phrase is a longer option.

Of text only the key is looked for, so any other words may be another answer.
"""

_VALUE = re.compile(wording.VALUE)
_MAX_VALUES = 100_000
_DECLINES, _HEDGES, _DENIES = "declines to answer", "hedges", "turns its answer down"


class InvalidAnswer(ValueError):
    """The reply holds no answer that can be read. The case scores 0, and is counted as invalid."""


class NoneNamed(InvalidAnswer):
    """Where its answer stands, the reply has none of the values that were looked for."""


class Reply(Generic[Value]):
    """`pattern` finds the possible answers in plain text, and `convert` gives the value of each.

    Each value is then one character of the text, its symbol, which is what the private methods pass around.
    """

    def __init__(
        self, text: str, kind: Kind, pattern: re.Pattern[str], convert: Callable[[re.Match[str]], Value]
    ) -> None:
        self._kind = kind
        self._values: dict[str, Value] = {}
        self._written: dict[int, str] = {}
        symbols: dict[Value, str] = {}

        def to_symbol(found: re.Match[str]) -> str:
            value = convert(found)
            symbol = symbols.setdefault(value, chr(wording.FIRST_VALUE + min(len(symbols), _MAX_VALUES)))
            self._values[symbol], self._written[ord(symbol)] = value, found[0]
            return symbol

        self._text = pattern.sub(to_symbol, _VALUE.sub("", tag_answers(text)))

    def answer(self) -> Value:
        """Raises `InvalidAnswer` for a refusal, a hedge, or a reply with no answer or several."""
        text = wording.STEP_NUMBER.sub("", self._text) if self._kind == "number" else self._text
        if self._kind == "number" and len(wording.LIST_NUMBER.findall(text)) > 1:
            text = wording.LIST_NUMBER.sub("", text)
        if ANSWER_TAG not in text:
            self._refuse(wording.REFUSAL, self._without_option_text(text), _DECLINES)
            text = wording.ANSWER_IS.sub(ANSWER_TAG, text)
        if ANSWER_TAG in text:
            return self._values[self._tagged(text)]
        return self._values[self._closing(text) or self._opening(text) or self._only(text)]

    def first(self) -> Value:
        """The first value of the answer, which may go on to name others."""
        text = self._text.rpartition(ANSWER_TAG)[2]
        self._refuse(wording.REFUSAL, text, _DECLINES)
        if ANSWER_TAG in self._text:
            self._refuse(wording.SECOND_THOUGHT, text, _HEDGES)
        for clause in _clauses(text):
            if _VALUE.search(clause):
                self._check_clause(clause)
                self._refuse(wording.RANGE, clause, _HEDGES)
                return self._values[_VALUE.findall(clause)[0]]
        raise self._none_named(text)

    def _tagged(self, text: str) -> str:
        before, _, after = text.rpartition(ANSWER_TAG)
        lead = wording.SENTENCE_END.split(before)[-1]
        self._refuse(wording.REFUSAL, lead, _DECLINES)
        self._refuse(wording.HEDGE, lead.rpartition(", but ")[2], _HEDGES)
        self._refuse(wording.DENIAL, wording.CLAUSE_END.split(lead)[-1], _DENIES)
        self._refuse(wording.OPERATOR_LAST, lead, "marks only a part of its answer")
        after = after.lstrip(" \n:")
        statement, rest = _split(wording.CLAUSE_END, after)
        sentence, later = _split(wording.SENTENCE_END, after)
        leads_in = not _VALUE.search(statement) and self._kind != "text"
        if leads_in and any(self._value_in(wording.STATED, clause) for clause in _clauses(sentence)):
            statement, rest = sentence, later
        self._refuse(wording.REFUSAL, statement, _DECLINES)
        said = self._only(statement)
        self._check_rest(said, statement, rest)
        self._check_earlier(said, before)
        return said

    def _closing(self, text: str) -> str | None:
        """A last sentence that draws a conclusion, or a last line with a value alone."""
        sentence = wording.SENTENCE_END.split(text)[-1]
        *reasons, conclusion = wording.CONCLUSION.split(sentence)
        if reasons and self._value_in(wording.STATED, conclusion):
            self._refuse(wording.HEDGE, sentence, _HEDGES)
            return self._only(conclusion)
        *earlier, last = text.split("\n")
        said = self._value_in(wording.BARE, last)
        if not (earlier and said) or any(self._stated(line, last) not in (None, said) for line in earlier):
            return None
        if self._kind == "text" and not wording.SENTENCE.search(earlier[-1]):
            return None
        self._refuse(wording.UNFINISHED, earlier[-1], _HEDGES)
        return self._only(last)

    def _opening(self, text: str) -> str | None:
        """A first clause with a value alone."""
        statement, rest = _split(wording.CLAUSE_END, text)
        self._refuse(wording.PLAN, wording.SENTENCE_END.split(text)[-1], "gives no answer yet")
        if self._kind != "text" and not self._value_in(wording.BARE, statement):
            return None
        said = self._only(statement)
        if wording.LABEL.match(text.lstrip("([")):
            self._only_one({said, *wording.LABEL.findall(rest)})
        self._check_rest(said, statement, rest)
        return said

    def _only(self, text: str) -> str:
        """The one value that `text` puts forward."""
        if self._kind == "number":
            text = wording.WORKING.sub(" =", text)
        if self._kind == "text":
            self._refuse(wording.HEDGE, text, _HEDGES)
        named = set(_VALUE.findall(text))
        if not named or (self._kind == "text" and not self._value_in(wording.STATED, text)):
            raise self._none_named(text)
        named -= {*wording.NEGATED.findall(text), *wording.DISMISSED.findall(text)}
        if not named:
            raise self._invalid(_DENIES, text)
        said = self._only_one(named)
        clauses = [clause for clause in _clauses(text) if said in clause]
        for clause in clauses:
            self._check_clause(clause)
        if self._kind == "letter" and not any(
            self._value_in(wording.STATED, clause) or wording.NAMED.search(clause) for clause in clauses
        ):
            raise self._invalid("mentions an option without choosing it", text)
        before, _, after = text.partition(clauses[0])
        self._refuse(wording.HEDGE, wording.SENTENCE_END.split(before)[-1], _HEDGES)
        self._refuse(wording.SECOND_THOUGHT, after, _HEDGES)
        self._refuse(wording.CONTRAST, after, _HEDGES)
        return said

    def _only_one(self, named: set[str]) -> str:
        if len(named) > 1:
            raise self._invalid("gives several answers", ", ".join(sorted(named)))
        return next(iter(named))

    def _check_clause(self, clause: str) -> None:
        self._refuse(wording.HEDGE, clause, _HEDGES)
        self._refuse(wording.DENIAL, _VALUE.split(clause)[0], _DENIES)
        self._refuse(wording.PLAN, clause, "gives no answer yet")
        if self._kind == "number":
            self._refuse(wording.INEXACT, clause, "gives no exact number")

    def _check_rest(self, said: str, statement: str, rest: str) -> None:
        """`rest` is all that follows the `statement` of the answer."""
        self._refuse(wording.REFUSAL, self._without_option_text(statement + rest), _DECLINES)
        self._refuse(wording.SECOND_THOUGHT, rest, _HEDGES)
        line, clauses = rest.partition("\n")[0], _clauses(rest)
        named = {
            said,
            *wording.OFFERED.findall(rest),
            *wording.ALLOWED.findall(rest),
            *wording.LISTED.findall(line),
        }
        named.update(filter(None, (self._stated(clause, statement) for clause in clauses)))
        if self._kind != "number":
            named.update(wording.LABEL.findall(line))
        if not wording.DENIAL.search(line):
            named.update(wording.AFTER_OR.findall(line))
        self._only_one(named)
        if said in wording.CALLED_WRONG.findall(statement + rest):
            raise self._invalid(_DENIES, statement + rest)
        if self._kind == "text" and clauses:
            self._refuse(wording.OTHER_TEXT, rest, "gives another answer")
            if not self._value_in(wording.STATED, clauses[0]) and not wording.REMARK.search(clauses[0]):
                raise self._invalid("gives several answers", statement + rest)

    def _check_earlier(self, said: str, before: str) -> None:
        """An earlier answer must be the same, unless the reply goes on to say that it corrects it."""
        for section in reversed(before.split(ANSWER_TAG)[1:]):
            if wording.CORRECTION.search(section):
                return
            statement = _split(wording.CLAUSE_END, section)[0]
            self._only_one({said, *_VALUE.findall(statement)})
            # What stands in angle brackets repeats the question's format.
            other = not self._value_in(wording.STATED, statement) and not statement.startswith("<")
            if self._kind == "text" and other:
                raise self._invalid("gives several answers", f"{statement}, {said}")

    def _value_in(self, form: re.Pattern[str], clause: str) -> str | None:
        """The value, if the clause has this form. Only a number has a unit."""
        found = form.fullmatch(clause)
        return found["value"] if found and (self._kind == "number" or not found["unit"]) else None

    def _stated(self, clause: str, statement: str) -> str | None:
        """The value of a clause that is an answer in itself, in the unit of `statement` or in none."""
        found = wording.STATED.fullmatch(clause)
        same = found and (
            not found["unit"] or re.search(rf"(?<![a-z]){re.escape(found['unit'])}(?!\w)", statement)
        )
        return found["value"] if found and same else None

    def _without_option_text(self, text: str) -> str:
        return wording.UNDETERMINED_OPTION.sub("", text) if self._kind == "letter" else text

    def _refuse(self, pattern: re.Pattern[str], text: str, fault: str) -> None:
        if found := pattern.search(text):
            start = text.rfind(" ", 0, max(0, found.start() - 30)) + 1
            raise self._invalid(fault, text[start:])

    def _none_named(self, text: str) -> InvalidAnswer:
        if not text.strip():
            return InvalidAnswer("The reply is empty, or its answer is.")
        return NoneNamed(*self._invalid(f"has no {self._kind} for its answer", text).args)

    def _invalid(self, fault: str, text: str) -> InvalidAnswer:
        quoted = text.replace(ANSWER_TAG, "").strip()[:80].translate(self._written)[:80]
        return InvalidAnswer(f"The reply {fault}: {quoted!r}.")


def tag_answers(text: str) -> str:
    """Plain text, with one `ANSWER_TAG` wherever the reply says that its answer follows."""
    return re.sub(
        rf"{ANSWER_TAG}[\s{ANSWER_TAG}]*", ANSWER_TAG, wording.ANSWER_LABEL.sub(ANSWER_TAG, plain_text(text))
    )


def _split(boundary: re.Pattern[str], text: str) -> tuple[str, str]:
    """At the first boundary, which stays with the second part."""
    found = boundary.search(text, 1)
    return (text[: found.start()], text[found.start() :]) if found else (text, "")


def _clauses(text: str) -> list[str]:
    return [clause for clause in wording.CLAUSE_END.split(text) if clause.strip(" .)")]
