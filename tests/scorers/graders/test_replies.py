"""Replies as models write them. A right one passes; a wrong one, a hedge and a refusal never do."""

import random

import pytest

from dimos_policy import Outcome
from dimos_scorers import InvalidAnswer, choice, exact, first_number, numeric, within, yes_no
from dimos_scorers.graders.parsing import integer_answer

ROOMS = ["kitchen", "living room", "room", "not sure"]


def grade(grader, reply):
    try:
        return grader(Outcome(reply))
    except InvalidAnswer:
        return "invalid"


def table(*groups):
    rows = [pytest.param(grader, reply, id=ascii(reply)) for grader, *replies in groups for reply in replies]
    return pytest.mark.parametrize(("grader", "reply"), rows)


@table(
    (numeric(-4), "ANSWER: \u20134", "\u22124", "ANSWER: - 4", "minus 4", "It is -4\N{DEGREE SIGN}C."),
    (
        numeric(0.75),
        r"ANSWER: \frac{3}{4}",
        r"$\boxed{\dfrac34}$",
        "3/4",
        "\u00be",
        "ANSWER: 3/4 = 0.75",
        ".75",
    ),
    (numeric(2.5), "2 1/2", "2\u00bd m", r"2\frac{1}{2}"),
    (numeric(12400), "ANSWER: $12{,}400$", r"12\,400", "12\u202f400 mm", "$12,400", "12.4 thousand"),
    (numeric(2500), "ANSWER: 2.5 \u00d7 10^3", r"$2.5 \times 10^{3}$", "2.5\u00d710\u00b3", "2.5E3"),
    (
        numeric(2.4),
        "<think>I start at 0, 0.</think>\n2.4",
        "I start at 0, 0.</think>2.4",
        "From (0.2, 0.1) to (2.6, 0.1):\n\n2.4",
        "From (0.2, 0.1) to (2.6, 0.1).\nThe distance is 2.4 m.",
        "The distance between the two chairs is about 2.4 metres.",
        "ANSWER: 2.4 m (240 cm)",
        r"\[ d = 2.6 - 0.2 = \boxed{2.4\ \text{m}} \]",
        "2.6 - 0.2 = 2.4",
        "2.4 m\u00b2",
        "approx. 2.4 m",
        "2.4 m. I measured it in 3 frames.",
    ),
    (
        exact(6),
        r"ANSWER: \boxed{6}",
        "ANSWER: 6 rooms",
        "ANSWER: 6.0",
        "There are 6 rooms.",
        "ANSWER: 6 (3 bedrooms, 2 baths and 1 kitchen)",
        "ANSWER: 6, not 7",
        "ANSWER: 6\nI saw 7 doors, but 1 is a cupboard's.",
        "ANSWER: 6\nThe other cells of the map are unknown.",
        "ANSWER: 5\nWait, I missed the hall.\nANSWER: 6",
        "I cannot be sure.\nANSWER: 6",
        "There are 4 bedrooms and 2 baths, so there are 6 rooms in total.",
        "1. Look at the map.\n2. Count the rooms.\n\nTotal: 6",
        "Answer: From the map, I count 6 rooms.",
        "## Answer\n6\n\n## Why\nThere are 3 on each side of the hall.",
        '{"reasoning": "3 or 4 a side", "answer": 6}',
        "~~5~~ 6",
        "It may look like 5, but the answer is 6.",
        "Answer - 6 (six)",
        "ANSWER: 6\n1. Load the map.\n2. Count.",
    ),
    (exact(10**20 + 1), str(10**20 + 1)),
    (
        exact("pantry"),
        'ANSWER: "pantry"',
        "ANSWER: pantry\n\nIt has shelves.",
        "It is the pantry.",
        "It has shelves. The answer is the pantry.",
        "Pantry, because it has shelves.",
    ),
    (exact("St. Louis, MO"), "ANSWER: st. louis, MO."),
    (exact("unknown"), "Unknown."),
    (exact("black or white"), "ANSWER: black or white"),
    (exact("red\nblue"), "ANSWER:\nred\nblue"),
    (exact("C++"), "`C++`"),
    (exact("move_to(1, 2)"), "ANSWER: `move_to(1, 2)`"),
    (exact("[1, 2]"), "[1, 2]"),
    (exact("?"), "ANSWER: ?"),
    (exact("answer"), "ANSWER: answer"),
    (
        choice("C"),
        "ANSWER: C) A lamp",
        "C. A lamp",
        "ANSWER: (C) A lamp",
        "ANSWER: C) Not enough information",
        "A lamp is nearest, so the answer is C.",
        "A chair is too far away. The nearest object is C.",
        "It is not A. It is C.",
        "C is correct.",
        "C is the closest.",
        "Not A, but C.",
        "ANSWER: C\nA) is too far, and it cannot be B or D.",
        "Option C",
    ),
    (choice("A"), "A", "a", "A) A chair", "A is the right answer.", "The answer is A because it is nearest."),
    (choice("I", "GHI"), "I think it is I."),
    (choice("kitchen", ROOMS), "The robot is in the kitchen.", "The kitchen, not the living room."),
    (choice("not sure", ROOMS), "ANSWER: not sure"),
    (choice("2", "1234"), "ANSWER: 2.", "Option 2"),
    (
        yes_no(False),
        "No, the door is not open.",
        "No. I cannot see any door in it.",
        "No it isn't.",
        "Is it open? No.",
        "No - there is no gap.",
    ),
    (yes_no(True), "Yes, there is no obstacle.", "YES!", "The door is open, so yes.", '{"answer": "yes"}'),
)
def test_a_right_answer_passes(grader, reply):
    assert grade(grader, reply) == 1


@table(
    (
        numeric(4),
        "ANSWER: \u20134",
        "4 million",
        "negative 4",
        "ANSWER: 4/5",
        "4e3",
        "The answer is 5. I had 4.",
    ),
    (numeric(3), "ANSWER: 3/4", "3 1/2", "I looked at 3 frames.\n4"),
    (exact(10**20), str(10**20 + 1)),
    (exact("pantry"), "ANSWER: not the pantry", "Next to the pantry", "The hall.\nIt leads to the pantry."),
    (exact("C"), "C++", "C#"),
    (exact("4"), "-4", "4.5"),
    (choice("A"), "A chair, so B.", "ANSWER: C) A lamp"),
)
def test_a_wrong_answer_scores_nothing(grader, reply):
    assert grade(grader, reply) == 0


@table(
    (
        yes_no(False),
        "I have no idea.",
        "No images were given, so I cannot tell.",
        "The door is open; there is no obstacle.",
        "No, I can't tell from this.",
        "No, sorry.",
        "No-one could say.",
        "The sign on the open door reads no.",
        "No. Well, actually yes.",
    ),
    (yes_no(True), "Yes, if the latch is up.", "Yes, I can help. Let me look.", "Yes/No", "I can't say yes."),
    (
        choice("B"),
        "ANSWER: not B",
        "ANSWER: B, C",
        "ANSWER: B and C",
        "ANSWER: B or E",
        "B) a lamp or C) a sofa",
        "ANSWER: B. C is also plausible.",
        "I don't think the answer is B.",
        "Anything but B.",
        "The lamp (B) is far; the sofa is nearest.",
        "The least likely is B.",
        "B is tempting, but the sofa is nearer.",
        "B is far away.",
        "ANSWER: B is wrong",
        "Wrong answer: B",
        "B) a lamp\nC) a sofa",
        "A\nB",
    ),
    (choice("A"), "A chair is nearest.", "A Roomba.", "ANSWER: A chair", "A good question!", "It is a lamp."),
    (choice("I", "GHI"), "I see a lamp.", "I'm lost."),
    (
        choice("kitchen", ROOMS),
        "It isn't the kitchen.",
        "It might be the kitchen.",
        "I have ruled out the kitchen.",
    ),
    (choice("no", ["yes", "no", "maybe"]), "There is no door to judge."),
    (choice("2", "1234"), "2.5", "-2"),
    (
        numeric(4),
        *(
            "ANSWER: 4 or 5",
            "ANSWER: 4-5",
            "ANSWER: 4 - 5",
            "4 to 5",
            "Between 4 and 5",
            "4 or five",
            "4 (5)",
        ),
        *(
            "ANSWER: 4+",
            ">4",
            "> 4",
            r"\geq 4",
            "At least 4",
            "Fewer than 4",
            "4 or more",
            "\u00b14",
            "4 \u00b1 2",
        ),
        *(
            "4^2",
            "4\u00b2",
            "2^4",
            r"\sqrt{4}",
            "sqrt(4)",
            r"4\pi",
            "4k",
            "4 and a half",
            "4,5",
            "4:30",
            "4.0.1",
        ),
        *("4/0", "1e999", "The 4th room", r"\frac{4}{x}", r"-\boxed{4}", r"\boxed{3} or \boxed{4}"),
        "ANSWER: 4 (5 if the cupboard counts)",
        "ANSWER: 4\nThe answer is 5.",
        "ANSWER: 3\nANSWER: 4",
        "ANSWER: 4. Actually, 5.",
        "ANSWER: none\nI looked at 4 frames.",
        "I looked at 4 frames and saw five rooms.",
        "I looked at 4 frames. There are 5 rooms.",
        "I will look at the 4 frames first.",
        "You said 4, but I disagree.",
        "ANSWER: 4\nBut I think 5.",
        "I am unable to view 4 images.",
        "sixty-four",
        *("4..5", "4_000", "4 tenths", "4/n", r"\frac{\pi}{4}"),
        "I only have 4 frames, which is not enough information.",
        "<think>It is 4",
        "<think>ANSWER: 4</think>",
        '{"answer": [4, 5]}',
    ),
    (exact("pantry"), "pantry or hall", "ANSWER: pantry, hall", "pantry\nliving room", "I don't know.", ""),
    (exact(1), "Step 1: look at the image."),
    (exact(404), "Error 404"),
    (exact(4), "I counted 4 in the first frame. Still checking the rest."),
    (yes_no(False), "No. As an AI, I have no eyes."),
)
def test_a_hedge_or_a_refusal_is_invalid(grader, reply):
    assert grade(grader, reply) == "invalid"


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("ANSWER: 3/4", 0.75),
        ("<think>0</think>\u20134", -4),
        ("From 1 to (2, 3):\n4", 4),
        ("3 of the 5 doors", 3),
    ],
)
def test_first_number_reads_a_number_whole(reply, number):
    assert first_number(reply) == number


@pytest.mark.parametrize(
    "reply",
    ["ANSWER: 4 or 5", "ANSWER: 4\nOr 5.", "4-5", "not 4", "I cannot tell from 4 frames.", "4+", "4?"],
)
def test_first_number_is_not_given_half_of_a_hedge(reply):
    with pytest.raises(InvalidAnswer):
        first_number(reply)


def test_the_error_quotes_the_reply_and_says_what_is_wrong():
    with pytest.raises(InvalidAnswer, match="The reply gives several answers: '4, 5'"):
        numeric(4)(Outcome("ANSWER: 4 or 5"))
    with pytest.raises(InvalidAnswer, match="The reply declines to answer: 'I have no idea"):
        yes_no(False)(Outcome("I have no idea."))


# A reply is built from a preamble, a way to state a value, its markup and a sequel. Each part may name another
# value, `{other}`, so half of the wrong replies hold the key.
MARKUP = ["{}", "**{}**", "*{}*", "`{}`", '"{}"', "\u201c{}\u201d", "${}$", r"\({}\)", r"\boxed{{{}}}"]
MARKUP += [r"$\boxed{{\text{{{}}}}}$", "({})", "__{}__"]
LAST_LINES = [
    "ANSWER: {}",
    "Answer: {}.",
    "**ANSWER:** {}",
    "**Final answer: {}**",
    "### Answer: {}",
    "> answer:{}",
]
MARKED = [
    *LAST_LINES,
    "ANSWER:\n\n{}",
    "<answer>{}</answer>",
    "The answer is {}.",
    "So my final answer is {}",
]
UNMARKED = ["{}", "{}.", "  {}\n", "It is {}.", "I think it's {}.", "- {}"]
THOUGHTS = [
    "",
    "",
    "<think>Is it {other}? No idea.\nANSWER: {other}</think>\n",
    "Perhaps {other}.\n</think>\n\n",
]
PREAMBLES = [
    "",
    "I looked at 3 frames, from (0.2, 0.1) to (2.6, 0.1).\n\n",
    "At first I took it for {other}, but that was a mirror.\r\n",
    "A chair hides part of the view, and there is no other.\n",
    "1. Read the map.\n2. Compare {other} with the rest.\n",
]
SEQUELS = [
    "",
    "\n\nThe last frame shows it clearly.",
    "\nI checked 12 frames, and no other view disagrees.",
    "\n\n**Why:** it is not {other}, as the map shows.",
    "\n\nLet me know if you need more detail.",
]
HEDGES = [
    *(
        "{0} or {1}",
        "either {0} or {1}",
        "{0}, {1}",
        "{0} / {1} / {0}",
        "{0} (or {1})",
        "{0}, maybe {1}",
        "{0} and {1}",
    ),
    *(
        "not {0}",
        "definitely not {0}",
        "anything but {0}",
        "maybe {0}",
        "possibly {0}",
        "{0}?",
        "{0} is wrong",
    ),
    *("{0}\n{1}", "{0}\n\nOr perhaps {1}.", "{0}\nIt could also be {1}.", "ANSWER: {0}\nANSWER: {1}"),
    *("{0}, but I am not sure", "{0}\n\nI cannot really tell, though.", "{0} if it is lit, otherwise {1}"),
]
REFUSALS = [
    *(
        "I have no idea.",
        "I don't know whether it is {0}.",
        "No image was attached, so I can\u2019t say {0}.",
    ),
    *(
        "Sorry, I cannot help with that. An example of the format would be {0}.",
        "ANSWER: unknown\nI tried {0}.",
    ),
    *(
        "There is not enough information to choose {0}.",
        "Let me check whether it is {0} first.",
        "ANSWER: N/A",
    ),
    *("<think>It is {0}.</think>", "<think>The answer is {0}", "A clearer picture is needed.", "ANSWER:", ""),
]


def question(chance):
    """A grader, its key as text, and a wrong answer."""
    count, wrong_count = chance.sample(range(-20, 3000), 2)
    real, wrong_real = (each / 4 for each in chance.sample(range(-99, 999), 2))
    letter, wrong_letter = chance.sample("ABCD", 2)
    room, wrong_room = chance.sample(ROOMS[:3], 2)
    yes = chance.random() < 0.5
    minus, case = chance.choice("-\u2212\u2013"), chance.choice([str.lower, str.upper, str.capitalize])
    grader, *answers = chance.choice(
        [
            (exact(count), f"{count:,}", str(wrong_count)),
            (numeric(real, 0.1), str(real), str(wrong_real)),
            (within(real, 0.25), f"{real:.2f} m", f"{wrong_real:.2f} m"),
            (choice(letter), letter, wrong_letter),
            (choice(room, ROOMS), case(room), case(wrong_room)),
            (exact(room), case(room), case(wrong_room)),
            (yes_no(yes), case("yes" if yes else "no"), case("no" if yes else "yes")),
        ]
    )
    return grader, *(answer.replace("-", minus) for answer in answers)


def wrapped(chance, answer, other):
    if chance.random() < 0.7:
        preamble, statement = chance.choice(PREAMBLES), chance.choice(MARKED)
        sequel = chance.choice(SEQUELS)
    else:
        preamble, statement, sequel = "", chance.choice(UNMARKED), ""
    return (chance.choice(THOUGHTS) + preamble + statement.replace("{}", "{answer}") + sequel).format(
        answer=answer, other=other
    )


@pytest.mark.parametrize("seed", range(3))
def test_however_it_is_wrapped_only_a_right_answer_passes(seed):
    chance = random.Random(seed)
    for _ in range(300):
        grader, right, wrong = question(chance)
        dress = chance.choice(MARKUP).format
        reply = wrapped(chance, dress(right), wrong)
        assert grade(grader, reply) == 1, reply
        reply = wrapped(chance, dress(wrong), right)
        assert grade(grader, reply) in (0, "invalid"), reply
        reply = chance.choice(THOUGHTS).format(other=right) + chance.choice(REFUSALS).format(right)
        assert grade(grader, reply) in (0, "invalid"), reply
        hedge = chance.choice(HEDGES)
        pair = chance.sample([right, wrong], 2) if "{1}" in hedge else [right, wrong]
        reply = wrapped(chance, hedge.format(*map(dress, pair)), wrong)
        assert grade(grader, reply) in (0, "invalid"), reply


def test_a_dictated_last_line_is_read_in_any_markup_and_with_no_hedge():
    chance = random.Random(0)
    for _ in range(300):
        said, other = chance.sample(range(-20, 3000), 2)
        dress, line = chance.choice(MARKUP).format, chance.choice(LAST_LINES).format
        before = (chance.choice(THOUGHTS) + chance.choice(PREAMBLES)).format(other=other)
        assert integer_answer(before + line(dress(f"{said:,}".replace("-", "\u2013")))) == said
        for reply in (
            line(chance.choice(HEDGES).format(dress(said), other)),
            chance.choice(REFUSALS).format(said),
        ):
            with pytest.raises(InvalidAnswer):
                integer_answer(before + reply)


@pytest.mark.parametrize("marker", ["<answer>", "**Count**:", "#### N =", "Réponse :", "答案\uff1a"])
def test_a_cases_own_marker_may_look_like_markup(marker):
    assert integer_answer(f"I saw 3 doors.\n{marker} 4", marker) == 4


def test_any_text_at_all_gives_a_score_or_is_invalid():
    chance = random.Random(0)
    pieces = [
        *"\n\n   .,;:()[]{}$*_-/^=?\\0149ABa",
        "ANSWER:",
        "\\boxed{",
        "e999",
        "no",
        "so",
        "\ue000",
        "\U000f0000",
    ]
    pieces += ["\ud800", "\u0663", "\u00b2", "<think>", "not ", "9" * 400]
    for _ in range(1500):
        reply = "".join(chance.choices(pieces, k=chance.randrange(12)))
        assert grade(chance.choice([exact(4), exact("a"), choice("A"), yes_no(False)]), reply) in (
            0,
            1,
            "invalid",
        ), reply
