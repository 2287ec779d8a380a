import contextlib
import json
import random
import signal
import time
from typing import Any

import psutil
import pytest

from dimos_policy.errors import Refused
from dimos_policy.store.journal import Journal, Kind
from tests.support.command import (
    GOOD_POLICY,
    IDLE_POLICY,
    ONE_WORKER,
    REACH,
    cells,
    finish,
    invoke,
    record,
    refusal,
    results,
    rows,
    start,
    survivors,
    wait_for,
)

SUBMIT = "submit_policy(policy)"
RANDOM_POLICY = """\
import numpy as np
def policy(app: Dimos) -> None:
    app.Robot.step(np.random.default_rng().uniform(-1, 1, 2))
    app.skills.approach()
"""


def journal(run):
    for folder in (run.with_name(f"{run.name}.partial"), run):
        with contextlib.suppress(FileNotFoundError):
            return [json.loads(line) for line in (folder / "journal.jsonl").read_text().split("\n")[1:-1]]
    return []


def keys(run, kind):
    return [entry["key"] for entry in journal(run) if entry["kind"] == kind]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The script submits seven times, so it would take any extra trial that a resume let it have."""
    folder = tmp_path_factory.mktemp("undisturbed")
    script = cells(folder, IDLE_POLICY + SUBMIT, *[RANDOM_POLICY + SUBMIT] * 5, GOOD_POLICY + SUBMIT)
    arguments = ["eval", "run", REACH, "--seeds", "0-15", "--set", "evaluation.step_delay=0.002", *script]
    invoke(*arguments, "--output", folder / "run")
    return arguments, folder / "run"


@pytest.mark.slow
@pytest.mark.parametrize("kills", [(1, 2, 1), pytest.param((2, 11, 7), marks=pytest.mark.release)], ids=str)
def test_run_killed_at_random_moments_ends_as_one_that_never_was(kills, undisturbed, tmp_path):
    (arguments, clean), run, chance = undisturbed, tmp_path / "run", random.Random(4)
    (starting, exploring, scoring), kinds = kills, [entry["kind"] for entry in journal(clean)]
    explored = max(index for index, kind in enumerate(kinds) if kind == "exploration")
    # Moments are drawn by progress and not by the clock, so that they cover the run on any machine.
    moments = [
        *[0] * starting,
        *sorted(chance.sample(range(1, explored), exploring)),
        *sorted(chance.sample(range(explored, len(kinds) - 20), scoring)),
    ]
    for entries in moments:
        process = start(*arguments, "--output", run, "--resume")
        wait_for(lambda: len(journal(run)) >= entries and psutil.Process(process.pid).children(), process)  # noqa: B023
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert survivors(process, wait_s=2.0) == []
        process.communicate()
        for row in (entry["data"] for entry in journal(run) if entry["kind"] == "episode"):
            own = f"trials/{row['trial']}" if row["trial"] else f"episodes/{row['seed']}"
            assert (tmp_path / f"run.partial/tasks/{row['task']}/0/{own}/actions.npz").is_file()
    invoke(*arguments, "--output", run, "--resume")
    assert len(moments) == sum(kills)
    assert results(run) == results(clean)
    assert record(run)["score"] == record(clean)["score"]
    assert len(rows(run, "debug")) == len(keys(run, "grant")) == 10
    assert len(keys(run, "episode")) == len(set(keys(run, "episode"))) == 42
    assert sorted(keys(run, "exploration")) == ["far#0#", "near#0#"]


@pytest.mark.slow
def test_interrupted_run_exits_130_stays_partial_and_resumes(undisturbed, tmp_path):
    (arguments, clean), run = undisturbed, tmp_path / "run"
    stops = [(signal.SIGINT, "grant", 3, []), (signal.SIGTERM, "episode", 15, ["--resume"])]
    for number, kind, count, flags in stops:
        process = start(*arguments, "--output", run, *flags)
        wait_for(lambda: len(keys(run, kind)) >= count, process)  # noqa: B023
        process.send_signal(number)
        said = finish(process, expect=130).stderr
        assert "--resume" in said
        assert "Traceback" not in said
        assert not run.exists()
        stopped = record(tmp_path / "run.partial")
        assert (stopped["status"], stopped["score"]["success_rate"]) == ("cancelled", None)
        assert "Continue it with --resume" in refusal(*arguments, "--output", run)
        with (tmp_path / "run.partial/journal.jsonl").open("a") as file:
            file.write('{"kind":"episode","key":"near#0#heldout#15","data":{"succ')

    changed = invoke(*arguments, "--output", run, "--resume", "--timeout", 5, expect=2)
    assert "timeout was 60.0, and is now 5.0" in changed.stderr
    invoke(*arguments, "--output", run, "--resume", *ONE_WORKER)
    assert results(run) == results(clean)
    assert not (tmp_path / "run.partial").exists()


@pytest.mark.slow
def test_completed_run_is_final(undisturbed):
    arguments, clean = undisturbed
    before = {path: path.read_bytes() for path in clean.glob("*.*")}
    again = [*arguments, "--output", clean, "--resume", *ONE_WORKER]
    assert "already complete" in invoke(*again).stderr
    assert "another specification" in refusal(*again, "--task", "far")
    assert {path: path.read_bytes() for path in clean.glob("*.*")} == before


@pytest.mark.slow
def test_second_process_on_the_same_output_is_refused(tmp_path):
    arguments = ["eval", "run", REACH, "--task", "near", "--seeds", 0, "--output", tmp_path / "run"]
    arguments += cells(tmp_path, "import time; time.sleep(50)")
    first = start(*arguments)
    wait_for(lambda: journal(tmp_path / "run"), first)
    for flags in ([], ["--resume"]):
        assert "Another process is writing" in refusal(*arguments, *flags)
    first.terminate()
    finish(first, expect=130)


def test_journal_drops_a_row_torn_at_any_byte_and_goes_on(tmp_path):
    path, note = tmp_path / "journal.jsonl", Kind("note", Any)
    with contextlib.closing(Journal(path)) as written:
        written.add(note, "a", {"n": 1})
        whole = path.stat().st_size
        written.add(note, "b", {"n": "é"})
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with contextlib.closing(Journal(path)) as reopened:
            reopened.add(note, "c", 3)
        with contextlib.closing(Journal(path)) as reopened:
            assert reopened.all(note) == ({"a": {"n": 1}, "c": 3} if size >= whole else {"c": 3})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema_version":"1.0"}\nnonsense\n{"kind":"a","key":"b","data":1}\n', "line 2 is damaged"),
        ('{"schema_version":"9.0"}\n', "upgrade dimos-policy"),
    ],
)
def test_damaged_or_newer_journal_is_refused_and_left_alone(text, message, tmp_path):
    (path := tmp_path / "journal.jsonl").write_text(text)
    with pytest.raises(Refused, match=message):
        Journal(path)
    assert path.read_text() == text
