"""A stored file that is huge or damaged is refused by name, and is never read whole."""

import io
import os
import zipfile

import numpy as np
import pytest

import dimos_policy as dp
from dimos_policy.store.journal import Journal
from tests.support.runs import edit_json
from tests.support.stored import TRACK, unpack

EPISODE = "explored/tasks/plain/0/episodes/0"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("1.0-track", tmp_path))
    return tmp_path


def inflate(path):
    """To 3 GB, which take no room on the disk."""
    os.truncate(path, 3 << 30)


def first_difference():
    return dp.verify("explored", benchmark=TRACK, quiet=True).first_difference


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("explored/episodes.jsonl", "line 6 is damaged: it is longer than 64 MiB"),
        ("suite/results.jsonl", "line 5 is damaged: it is longer than 64 MiB"),
        ("explored/run.json", "the run's record is larger than the limit"),
    ],
)
def test_a_huge_file_is_refused(file, words):
    inflate(file)
    with pytest.raises(dp.Refused, match=f"{file}: {words}"):
        dp.load_run(os.path.dirname(file))


@pytest.mark.slow
@pytest.mark.parametrize("file", ["explored/journal.jsonl", f"{EPISODE}/actions.npz"])
def test_a_huge_file_does_not_verify(file):
    inflate(file)
    assert first_difference().startswith(file)


@pytest.mark.slow
def test_a_huge_journal_is_not_taken_for_a_torn_one_and_cut(stored):
    inflate(path := stored / "half-explored.partial/journal.jsonl")
    with pytest.raises(dp.Refused, match="is longer than 256 MiB"):
        Journal(path)
    assert path.stat().st_size == 3 << 30


def test_a_huge_log_or_page_costs_the_report_only_that(stored):
    (stored / "explored/report.html").touch()
    inflate("explored/report.html")
    inflate(f"{EPISODE}/log.jsonl")
    page = dp.report("explored", default_videos=False, workers=1, quiet=True).read_text()
    assert "0/log.jsonl is larger than an episode's log can be" in page


def test_rows_without_end_are_read_no_further_than_the_run_could_go(stored):
    path = stored / "explored/episodes.jsonl"
    path.write_text(path.read_text() * 30 + "never reached\n")
    with pytest.raises(dp.Refused, match="line 105 is damaged: a row too many"):
        dp.load_run("explored")


def test_a_pipe_in_place_of_a_file_is_not_waited_for():
    os.remove("explored/episodes.jsonl")
    os.mkfifo("explored/episodes.jsonl")
    assert "episodes.jsonl is not a file" in first_difference()


def test_an_action_log_that_claims_terabytes_does_not_verify():
    version, header = io.BytesIO(), io.BytesIO()
    np.save(version, np.array("1.0"))
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**14, 1)}
    )
    with zipfile.ZipFile(f"{EPISODE}/actions.npz", "w") as archive:
        archive.writestr("schema_version.npy", version.getvalue())
        archive.writestr("actions.npy", header.getvalue())
    assert "0/actions.npz is not a whole action log" in first_difference()


def test_a_run_that_lost_its_specification_is_not_replayed(stored):
    edit_json(stored / "explored/run.json", lambda record: record.update(specification={}))
    with pytest.raises(dp.Refused, match="does not give its benchmark"):
        dp.replay("explored", "again")
