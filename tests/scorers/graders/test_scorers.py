import pytest

from dimos_policy import Outcome
from dimos_scorers import InvalidAnswer, choice, exact, first_number, numeric, within, yes_no
from dimos_scorers.graders.parsing import integer_answer


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("ANSWER: 4", 4),
        ("I count 3, no, 4.\r\n\r\n**ANSWER: 4**\r\n\r\n  \n", 4),
        ("**ANSWER:** `4`.", 4),
        ("## Answer: __-12__", -12),
        ("```\nANSWER: 0\n```", 0),
        ("I must end with ANSWER: <integer>.\nANSWER: 4\nANSWER: 4", 4),
    ],
)
def test_final_integer_parses(text, value):
    assert integer_answer(text) == value


@pytest.mark.parametrize(
    "text",
    [
        *("", "4", "ANSWER:", "ANSWER: 4.5", "ANSWER: four", "ANSWER: 4 or 5", "ANSWER: 3-4", "ANSWER: 1e3"),
        *(
            "ANSWER: 3\nANSWER: 4",
            "So ANSWER: 4.5.\nANSWER: 4",
            "ANSWER: 3 ANSWER: 4",
            "ANSWER: 4\nOr perhaps 5.",
        ),
        *("ANSWER: 2*2", "ANSWER: 1_0", "ANSWER: " + "9" * 5000),
    ],
)
def test_conflicting_or_non_integer_answer_is_invalid(text):
    with pytest.raises(InvalidAnswer):
        integer_answer(text)


def test_marker_is_the_cases_own():
    assert integer_answer("ANSWER: 1\nROOM_COUNT = 7", "ROOM_COUNT =") == 7


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("About 1,250.5 m, or 3", 1250.5),
        ("room2 is -.5 m off", -0.5),
        ("3 legs\nANSWER: 2e-1", 0.2),
        ("1,2", 1),
    ],
)
def test_first_number(text, value):
    assert first_number(text) == value


@pytest.mark.parametrize(
    ("grader", "answer", "score"),
    [
        (exact("Living room"), " **living  ROOM**. ", 1),
        (exact("kitchen"), "Not the kitchen", 0),
        (exact(4), "**4**", 1),
        (exact(4), "Counted.\nANSWER: 5", 0),
        (numeric(1.0, 0.1), "1.1 m", 1),
        (numeric(1.0, 0.1), "1.11 m", 0),
        (within(10, band=4), "9", 0.75),
        (within(10, band=4), "15", 0),
        (choice("B"), "It is a chair, so (B).", 1),
        (choice("B"), "A is wrong.\nANSWER: b", 1),
        (choice("room", ["room", "living room"]), "The living room.", 0),
        (yes_no(True), "Yes, and there is no doubt.", 1),
        (yes_no(True), "I would say no", 0),
    ],
)
def test_score(grader, answer, score):
    assert grader(Outcome(answer)) == score


@pytest.mark.parametrize(
    ("grader", "answer"),
    [(choice("B"), "B or C"), (choice("B"), "Beats me"), (yes_no(True), "yes and no"), (numeric(1), "one")],
)
def test_hedge_is_invalid(grader, answer):
    with pytest.raises(InvalidAnswer):
        grader(Outcome(answer))


def test_key_that_cannot_be_met_is_refused():
    with pytest.raises(ValueError, match="not among the options"):
        choice("E")
    with pytest.raises(TypeError, match="options as text"):
        choice(1, [1, 2])
    with pytest.raises(ValueError, match="positive band"):
        within(1, 0)
