import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dimos_policy.seeds import format_seeds, parse_seeds

SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@pytest.mark.parametrize(
    "written",
    [
        "1,2,5-7",
        "1, 2, 5-7",
        " 5 - 7 ; 1 2,",
        "[1, 2, 5, 6, 7]",
        "1,2,5\u20137",
        [1, 2, "5-7"],
        (7, 6, 5, 2, 1),
        np.array([1, 2, 5, 6, 7]),
    ],
)
def test_spellings_of_the_same_seeds(written):
    assert parse_seeds(written) == (1, 2, 5, 6, 7)


def test_a_number_is_one_seed_and_a_range_includes_its_end():
    assert (parse_seeds(50), parse_seeds("50"), parse_seeds("0-49")) == ((50,), (50,), tuple(range(50)))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", "no seeds"),
        ([], "no seeds"),
        ("9-3", "Write 3-9"),
        ("-1", "not a seed"),
        ("0..9", "not a seed"),
        ("1.5", "not a seed"),
        ([1.0], "whole number"),
        ([True], "whole number"),
        (None, "whole number"),
        ({"from": 1}, "whole number"),
        ("1,000-1,004", "thousands separator"),
        ("0-9,5", "given twice: 5"),
        ("0-999999999", "more than 100,000"),
        (range(10**12), "more than 100,000"),
        ("4294967296", "too large"),
    ],
)
def test_bad_seeds_are_refused_with_the_cause(written, message):
    with pytest.raises(ValueError, match=message):
        parse_seeds(written)


@SEEDED
@given(
    st.sets(st.integers(0, 40) | st.integers(0, 2**32 - 1), min_size=1),
    st.sampled_from([",", ", ", " ", ";"]),
)
def test_any_set_of_seeds_is_read_back_from_its_short_form(seeds, separator):
    assert parse_seeds(format_seeds(list(seeds)).replace(",", separator)) == tuple(sorted(seeds))


@SEEDED
@given(st.text("0123456789-, .x[]", max_size=12))
def test_any_text_is_refused_or_gives_distinct_seeds_with_each_written_number_among_them(text):
    try:
        seeds = parse_seeds(text)
    except ValueError:
        return
    numbers = "".join(each if each.isdigit() else " " for each in text).split()
    assert set(map(int, numbers)) <= set(seeds)
    assert list(seeds) == sorted(set(seeds))
