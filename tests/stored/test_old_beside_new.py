"""What version 1.0 stored opens, verifies and compares with what is made today.

`1.0-track.tar.xz` holds a small plugin, three artifacts, three half-finished runs, and these, without their pages:

| Run | Of |
| --- | --- |
| `explored` | The scripted agent on `plain`, seeds 0-3 |
| `picked` | `forward` on three chosen seeds, with a time limit of 1000 s |
| `drifted` | `forward` at another speed |
| `same` | `forward` on eight seeds that give one scene |
| `ahead` | `idle` on four seeds, two of which start past the goal |
| `tabletop` | `grip` on `lift` |
| `suite` | Four `Sim` cases |
"""

import json
import shutil

import pytest

import dimos_policy as dp
from dimos_policy import stats
from dimos_policy.review.audit import audit
from dimos_policy.review.run import read_run
from tests.support.command import record_of
from tests.support.runs import edit_json, edit_row
from tests.support.stored import TRACK, unpack

QUICKLY = {"workers": 1, "quiet": True}
PUBLISHED = {
    "explored": (4, 4, ["scripted"]),
    "picked": (3, 3, []),
    "drifted": (2, 2, ["off-protocol"]),
    "same": (8, 8, []),
    "ahead": (2, 4, []),
    "tabletop": (0, 2, []),
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("1.0-track", tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_run_keeps_the_score_and_the_marks_that_it_was_published_with(stored, name):
    run = dp.load_run(name)
    audit(run)
    assert (run.score.successes, run.score.episodes, run.marks) == PUBLISHED[name]
    assert run.score.model_dump(mode="json") == json.loads((stored / name / "run.json").read_text())["score"]
    assert {row.solved_at_start for row in run.episodes} == {None}
    assert bool(run.notes) == (name == "same")


def test_repeats_that_an_old_run_did_not_mark_are_noted_in_its_tables(stored):
    for form in ("csv", "markdown", "latex"):
        table = dp.export("same", form)
        assert "did not mark repeated scenes: same, seeds 1-7" in table
        assert "is 0.6756 in run.json, and the same rows now give 0.2065" in table


@pytest.mark.parametrize("name", ["explored", "suite"])
def test_another_method_does_not_make_an_old_run_tampered_with(stored, monkeypatch, name):
    monkeypatch.setattr(stats, "Z95", 2.0)
    (note,) = dp.load_run(name).notes
    assert "is 0.5101 in run.json, and the same rows now give 0.5000" in note


def test_an_old_run_s_edited_interval_is_not_confirmed_and_its_edited_count_is_refused(stored):
    edit_json(stored / "picked/run.json", lambda record: record["score"].update(ci95=[0.99, 1.0]))
    assert "does not confirm the stored intervals" in dp.export("picked")
    edit_json(stored / "picked/run.json", lambda record: record["score"]["tasks"]["plain"].update(timeouts=1))
    with pytest.raises(dp.Refused, match=r"gives score\.tasks\.plain\.timeouts as 1"):
        dp.load_run("picked")


@pytest.mark.parametrize(("name", "changed"), [("drifted", "options.speed"), ("same", "task")])
def test_an_old_run_whose_drift_was_deleted_does_not_verify(stored, name, changed):
    edit_json(stored / name / "run.json", lambda record: record.update(drift=[]))
    result = dp.verify(name, benchmark=TRACK, **QUICKLY)
    assert result.verdict == "different"
    assert f"leaves out drift: {changed} has changed" in result.first_difference


def test_a_field_that_is_added_with_a_default_needs_no_migration(stored):
    """Each file loses a field, as if it had been written before there was one."""
    edit_json(stored / "explored/run.json", lambda record: record["explorations"][0].pop("answer"))
    journal = stored / "explored/journal.jsonl"
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    for entry in entries:
        if entry.get("kind") in ("exploration", "episode"):
            del entry["data"]["answer" if entry["kind"] == "exploration" else "missed_ticks"]
    journal.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert audit(read_run(stored / "explored")) == ()


@pytest.mark.slow
def test_an_old_run_verifies_by_its_own_rules_and_compares_on_the_scenes_that_prove_something(stored):
    result = dp.verify("ahead", benchmark=TRACK, rerun=True, **QUICKLY)
    assert (result.verdict, result.score) == ("identical", "2/4")
    assert not [line for line in result.drift if line.startswith(("world", "blueprint", "digests"))]
    assert "ahead, seeds 1,3, which the run's release did not check. 2 of its successes" in str(result)

    new = dp.replay("ahead", "new", seeds="0-3", **QUICKLY)
    assert (new.record.schema_version, new.score.successes) == ("1.1", 0)
    assert new.episodes[1].final_state_sha256 == dp.load_run("ahead").episodes[1].final_state_sha256
    compared = dp.compare("ahead", new)
    assert (compared.successes_a, compared.episodes_a, compared.difference) == (0, 2, 0)
    assert compared.unpaired_a == ("ahead, seeds 1,3 (a repeated scene, or a goal that is met at the start)",)


@pytest.mark.slow
def test_departures_that_an_old_run_could_not_record_do_not_stop_a_comparison(stored):
    new = dp.replay("forward", "new", seeds="2,5", timeout=1000, **QUICKLY)
    assert new.record.protocol.departures == ("seeds 2,5", "time limit 1000 s in place of 60 s")
    assert dp.compare("picked", new).episodes_a == 2
    with pytest.raises(dp.Refused, match=r"timeout_s is 60\.0 in A, and 1000\.0 in B"):
        dp.compare("explored", new)
    assert "off-protocol for: seeds 2,5,7; time limit 1000 s" in str(
        dp.verify("picked", **QUICKLY, benchmark=TRACK)
    )


@pytest.mark.slow
def test_an_old_run_of_our_own_world_verifies_and_compares(stored):
    result = dp.verify("tabletop", **QUICKLY)
    assert (result.ok, result.resimulated) == (True, 2)
    assert not [line for line in result.drift if line.startswith(("world", "blueprint", "digests"))]
    assert record_of(dp.replay, "grip", "new", seeds="0-1", workers=1).status == "completed"
    compared = dp.compare("tabletop", "new")
    assert (compared.paired, compared.episodes_a, compared.difference) == (True, 2, 0)

    shutil.copytree("tabletop", "other_bits")
    edit_row(stored / "other_bits", 0, journal=True, final_state_sha256="0" * 64)
    result = dp.verify("other_bits", **QUICKLY)
    assert result.verdict == "same_outcomes"
    assert "an earlier release made the run" in result.drift[-1]


@pytest.mark.slow
def test_an_old_suite_compares_with_a_new_one(stored):
    new = dp.evaluate(
        "track.py:SUITE", "new", agent="script", agent_settings={"cells": "drive.py"}, **QUICKLY
    )
    compared = dp.compare("suite", new)
    assert (compared.successes_a, compared.successes_b, compared.episodes_a) == (4, 4, 4)
