import pytest

from dimos_policy import Outcome
from dimos_runtime import open_memory
from dimos_runtime.memory.writer import MemoryWriter
from dimos_scorers.graders.rooms import count_and_coverage

FOUR_IN_A_ROW = {"rooms": [[x, 0, x + 3, 3] for x in (0, 3, 6, 9)]}


@pytest.mark.parametrize(
    ("xs", "answer", "grade"),
    [
        ([1, 4, 7, 10], "**ANSWER: 4**", 1),
        ([1, 4, 7, 10], "ANSWER: 5", 0.5),
        ([1, 4, 7, 10], "", 0.5),
        ([1, 4, 7, 10], "ANSWER: 3\nANSWER: 4", 0.5),
        ([1, 1.5, 2], "ANSWER: 4", 0.625),
        ([1, 3.49], "I visited all four. ANSWER: many", 0.125),
        ([1, 3.5], "ANSWER: 2", 0.25),
    ],
)
def test_half_is_the_count_and_half_is_the_recorded_coverage(tmp_path, xs, answer, grade):
    with MemoryWriter(tmp_path / "memory.db") as writer:
        for ts, x in enumerate(xs):
            writer.append("readings", ts, {"odometry": [x, 1.5, 0]})
    with open_memory(tmp_path / "memory.db") as memory:
        assert count_and_coverage(Outcome(answer, memory=memory, facts=FOUR_IN_A_ROW)) == grade


def test_an_outcome_with_no_rooms_is_the_graders_error():
    with pytest.raises(ValueError, match="facts"):
        count_and_coverage(Outcome("ANSWER: 4"))
