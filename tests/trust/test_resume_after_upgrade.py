"""Runs that the release of format 1.0 left half finished, and its artifacts, under today's digests."""

import json
import sys
import tarfile

import pytest

import dimos_policy as dp
from tests.support.command import ROOT, record, record_of, rows

pytestmark = pytest.mark.slow

EXPLORED = {"tasks": "ahead", "seeds": "0-11", "agent": "script", "agent_settings": {"cells": "cells.py"}}
QUICKLY = {"workers": 1, "quiet": True}


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/stored/1.0-track.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def entries(folder, kind):
    lines = map(json.loads, (folder / "journal.jsonl").read_text().splitlines()[1:])
    return [row["data"] for row in lines if row["kind"] == kind]


def test_exploration_is_kept_and_every_scored_episode_is_todays(tmp_path):
    explorations = entries(tmp_path / "half-explored.partial", "exploration")
    run = dp.evaluate("track.py:BENCHMARK", "half-explored", resume=True, **QUICKLY, **EXPLORED)
    assert entries(run.path, "exploration") == explorations != []
    assert (run.score.successes, run.score.episodes) == (6, 12)
    assert run.record.solved_at_start == {"ahead": (1, 3, 5, 7, 9, 11)}
    assert dp.verify(run, **QUICKLY)


def test_replay_resumes_without_drift(tmp_path):
    run = record_of(dp.replay, "grip", "half-tabletop", seeds="0-3", resume=True, workers=1)
    assert ([row["status"] for row in rows(tmp_path / "half-tabletop")], run.drift) == (["completed"] * 4, ())


def test_change_to_a_plugin_is_still_seen_by_its_old_digest(tmp_path):
    assert dp.replay("forward", "before", seeds=0, quiet=True).record.drift == ()
    with open("track_world.py", "a") as file:
        file.write("EDITED = True\n")
    dp.replay("forward", "after", seeds=0, quiet=True)
    assert [line.partition(":")[0] for line in record(tmp_path / "after")["drift"]] == ["world"]
    before = contents(tmp_path / "half-explored.partial")
    with pytest.raises(dp.Refused, match=r"earlier release.*\n  ahead\.world was"):
        dp.evaluate("track.py:BENCHMARK", "half-explored", resume=True, quiet=True, **EXPLORED)
    assert contents(tmp_path / "half-explored.partial") == before


def test_sim_suite_says_why_it_cannot_resume_and_keeps_its_work(tmp_path):
    how = {"agent": "script", "agent_settings": {"cells": "drive.py"}, "resume": True, "quiet": True}
    before = contents(tmp_path / "half-suite.partial")
    with pytest.raises(dp.Refused, match=r"(?s)earlier release.*finish it with the release that started it"):
        dp.evaluate("track.py:SUITE", "half-suite", **how)
    assert contents(tmp_path / "half-suite.partial") == before
