"""Runs as an earlier release stored them. Add an archive for each new format version, and never rewrite one.

`1.0.tar.xz` holds two runs of the scripted agent, without their pages: `policy`, in which it closes the gripper
on the tabletop's `lift`, and `questions`, in which it answers 2 to one group of `grid`.
"""

import pytest

from dimos_policy import compare, export, load_run, replay, report
from dimos_policy.review.audit import audit
from dimos_runtime import open_memory, read_frames
from tests.support.command import record_of, rows
from tests.support.stored import unpack

POLICY_SHA256 = "b5f233fe7dc85466c155b96fc2ea96ead0d5570c4dfc91500fb1661472a308f0"


@pytest.fixture
def stored(tmp_path):
    return unpack("1.0", tmp_path)


def test_policy_run_opens_whole(stored):
    run = load_run(stored / "policy")
    audit(run)
    assert [(row["seed"], row["steps"]) for row in run.rows(debug=True)] == [(1000, 26), (0, 26)]
    assert "close_gripper()" in run.source("lift")
    assert run.read_logs("lift", 0)[0]["call"]["result"] == {"opening": 0.0, "ticks": 6}
    assert "0/1" in export(run)
    assert "close_gripper()" in report(run, default_videos=False).read_text()


def test_recordings_open_whole(stored):
    with load_run(stored / "policy").open_memory("lift", 0) as memory:
        counts = {name: len([each.data for each in memory.streams[name]]) for name in memory.list_streams()}
    assert counts == {"action": 6, "readings": 7, "skill_calls": 1}
    with open_memory(stored / "policy/tasks/lift/0/trials/1/snapshots.db") as memory:
        sums = [int(frame.rgb.sum()) for _, frame in read_frames(memory)]
    assert (len(sums), sums[0], sums[-1]) == (18, 30588319, 33326537)


def test_question_run_opens_whole(stored):
    run = load_run(stored / "questions")
    assert sorted(row["score"] for row in run.rows()) == [0, 0, 0, 1]
    assert compare(run, run).successes_a == 1


@pytest.mark.slow
def test_policy_of_a_run_still_replays(stored):
    assert record_of(replay, stored / "policy", stored / "again", seeds=0).status == "completed"
    (row,) = rows(stored / "again")
    assert (row["policy_sha256"], row["status"], row["steps"]) == (POLICY_SHA256, "completed", 26)
