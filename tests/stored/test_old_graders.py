"""Our graders read replies otherwise than those of format 1.0 did, which a comparison must not hide."""

from dataclasses import replace

import dimos_policy as dp
from dimos_policy.review.compare import compare_runs
from tests.support.stored import unpack


def test_comparison_says_which_suite_an_earlier_release_graded(tmp_path):
    old = dp.load_run(unpack("1.0-track", tmp_path) / "suite")
    new = replace(old, record=old.record.model_copy(update={"schema_version": "1.1"}))
    assert [note.partition(",")[0] for note in compare_runs(new, old).notes] == [
        "B was graded by an earlier release"
    ]
    assert compare_runs(old, old).notes == ()
