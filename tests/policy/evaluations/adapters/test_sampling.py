"""Which rows a seed gives, the grid suite's key, and our own revision."""

import dataclasses
import io
import re
from collections import Counter

import PIL.Image
import pytest

from dimos_policy import BenchmarkItem, Refused, Usage
from dimos_policy.builtin.grid import IMAGES, TEXT
from dimos_policy.evaluations.adapters.adapter import BenchmarkReply
from dimos_policy.evaluations.adapters.revision import own_revision
from dimos_policy.evaluations.adapters.sampling import sample_rows
from dimos_policy.store.files import sha256
from tests.support.questions import commit, solve_grid

ITEMS = list(TEXT.iter_items())
KEY = [solve_grid(item.question) for item in ITEMS]


def test_item_has_no_place_for_an_answer():
    assert [field.name for field in dataclasses.fields(BenchmarkItem)] == ["id", "question", "group"]


def test_same_seed_gives_the_same_whole_groups_in_every_release():
    assert sample_rows("grid", ITEMS, 2, 7) == [16, 17, 18, 19, 28, 29, 30, 31]
    assert sample_rows("grid", ITEMS, 2, 8) != sample_rows("grid", ITEMS, 2, 7)
    assert set(sample_rows("grid", ITEMS, 2, 7)) < set(sample_rows("grid", ITEMS, 3, 7))
    assert sample_rows("grid", ITEMS, None, 7) == list(range(200))
    with pytest.raises(Refused, match="Ask for 1 to 50"):
        sample_rows("grid", ITEMS, 51, 7)


def test_every_group_is_as_likely_as_another():
    counts = Counter(row // 4 for seed in range(1000) for row in sample_rows("grid", ITEMS, 10, seed)[::4])
    # Each count has mean 200 and standard deviation 12.6.
    assert len(counts) == 50
    assert 150 < min(counts.values()) <= max(counts.values()) < 250


def test_answer_positions_of_any_grid_sample_are_flat():
    for seed in range(50):
        rows = sample_rows("grid", ITEMS, seed + 1, seed)
        assert Counter(KEY[row] for row in rows) == dict.fromkeys((1, 2, 3, 4), seed + 1)


def test_neither_position_nor_colour_predicts_a_grid_answer():
    colours = [re.search(rf"{key}\. (\w+)", item.question)[1] for key, item in zip(KEY, ITEMS, strict=True)]
    # By chance, the commonest of four values comes up in half of 50 draws less than once in 1,000.
    for values in [*(KEY[place::4] for place in range(4)), colours[::4]]:
        assert max(Counter(values).values()) < 25
    assert len({tuple(KEY[row : row + 4]) for row in range(0, 200, 4)}) > 15


def test_grid_key_agrees_with_a_solver_that_reads_only_the_question(tmp_path):
    for shift, score in ((0, 1.0), (1, 0.0)):
        replies = {
            item.id: BenchmarkReply(f"ANSWER: {key + shift}", Usage())
            for item, key in zip(ITEMS, KEY, strict=True)
        }
        assert list(TEXT.score(replies, tmp_path).values()) == [(score, key + shift) for key in KEY]


def test_grid_questions_change_only_with_the_revision():
    assert (TEXT.revision, sha256("".join(item.question for item in ITEMS).encode())[:12]) == (
        "1",
        "d9bb6ecc868c",
    )


def test_grid_picture_shows_the_map_of_the_text():
    signs = {(255, 255, 255): ".", (0, 0, 0): "#", (128, 128, 128): "S", (255, 0, 0): "R"}
    signs |= {(0, 128, 0): "G", (0, 0, 255): "B", (255, 255, 0): "Y"}
    _, image, asked = next(IMAGES.iter_items()).question
    picture = PIL.Image.open(io.BytesIO(image.data))
    centres = range(24, picture.width, 48)
    drawn = "\n".join(" ".join(signs[picture.getpixel((x, y))] for x in centres) for y in centres)
    assert ITEMS[0].question.endswith(f"{drawn}\n\n{asked}")


def test_own_revision_is_given_only_for_our_source_tree(tmp_path):
    pin = commit(
        tmp_path, {"pyproject.toml": "", "dimos_policy/__init__.py": "", ".gitignore": "venv\ncopy\n"}
    )
    for installed in ("venv/site-packages/dimos_policy", "copy"):
        (tmp_path / installed).mkdir(parents=True)
        assert own_revision(tmp_path / installed) is None
    assert own_revision(tmp_path / "dimos_policy") == pin
    (tmp_path / "dimos_policy" / "new.py").touch()
    assert own_revision(tmp_path / "dimos_policy") == f"{pin}-dirty"
