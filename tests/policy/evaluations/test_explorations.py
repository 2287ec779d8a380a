"""Repeats, and explorations side by side."""

import json
import signal
import threading
import time

import pytest

from dimos_policy.evaluations.runner.services import open_services, run_in_threads
from dimos_policy.evaluations.runner.settings import RunSettings
from dimos_policy.progress import Progress
from tests.support.command import GOOD_POLICY, REACH, cells, finish, invoke, record, rows, start

pytestmark = pytest.mark.slow


@pytest.fixture
def services():
    with open_services(RunSettings(), Progress()) as services:
        yield services


def test_repeats_are_explored_apart_and_scored_after_the_last_has_ended(tmp_path):
    run = tmp_path / "run"
    agent = cells(tmp_path, f"assert 'policy' not in dir()\n{GOOD_POLICY}", "submit_policy(policy)")
    flags = ["--task", "near", "--repeats", 2, "--seeds", "0-2", "--workers", 2]
    invoke("eval", "run", REACH, *agent, *flags, "--output", run)
    scored = [(row["repeat"], row["seed"], row["success"]) for row in rows(run, "heldout")]
    assert scored == [(repeat, seed, True) for repeat in range(2) for seed in range(3)]
    assert [(each["repeat"], each["trials"]) for each in record(run)["explorations"]] == [(0, 1), (1, 1)]
    assert record(run)["score"]["new_explorations"]["rates"] == [1.0, 1.0]
    journal = [json.loads(line) for line in (run / "journal.jsonl").read_text().splitlines()[1:]]
    events = [each["kind"] for each in journal if each["kind"] == "exploration" or "#heldout#" in each["key"]]
    assert events == ["exploration"] * 2 + ["episode"] * 6


def test_dry_run_counts_each_repeat(tmp_path):
    flags = ["--repeats", 3, "--seeds", "0-1", "--dry-run", "--output", tmp_path / "run"]
    plan = json.loads(invoke("eval", "run", REACH, *cells(tmp_path, "pass"), *flags).stdout)
    assert (plan["explorations"], plan["heldout_episodes"]) == (6, 12)


def test_interrupt_ends_explorations_that_run_side_by_side(tmp_path):
    agent = cells(tmp_path)
    (tmp_path / "cells.py").write_text(
        "# %% Began.\npass\n# %% timeout_s=600\nimport time; time.sleep(600)\n"
    )
    process = start("eval", "run", REACH, *agent, "--workers", 2, "--seeds", 0, "--output", tmp_path / "run")
    began = set()
    for line in process.stderr:
        began |= {line.partition(":")[0]} if "agent: Began." in line else set()
        if len(began) == 2:
            break
    assert began == {"near", "far"}
    process.send_signal(signal.SIGINT)
    finish(process, expect=130)
    stopped = record(tmp_path / "run.partial")
    assert (stopped["status"], stopped["explorations"]) == ("cancelled", [])


def test_no_more_than_the_width_run_at_once(services):
    running, most, together = [], [], threading.Barrier(2, timeout=30)

    def work():
        running.append(None)
        most.append(len(running))
        together.wait()
        running.pop()
        return True

    run_in_threads([work] * 6, 2, services, grace_s=5)
    assert (len(most), max(most)) == (6, 2)


@pytest.mark.parametrize("raises", [False, True])
def test_failure_lets_those_under_way_finish_and_starts_no_other(services, raises):
    done, failed = [], threading.Event()

    def failing():
        failed.set()
        if raises:
            raise OSError("No space left")
        return False

    def slow():
        failed.wait()
        time.sleep(0.5)
        done.append("slow")
        return True

    try:
        run_in_threads([slow, failing, lambda: done.append("late")], 2, services, grace_s=5)
    except OSError:
        done.append("raised")
    assert done == ["slow", "raised"][: 1 + raises]
