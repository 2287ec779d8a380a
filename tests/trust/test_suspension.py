"""Every process of a run is stopped for longer than its time limits, as when a laptop sleeps."""

import contextlib
import tempfile
import time

import psutil
import pytest

from dimos_policy.store.results import read_results
from tests.support.cases import write_suite
from tests.support.command import (
    GOOD_POLICY,
    REACH,
    cell_outputs,
    cells,
    descendants,
    finish,
    freeze,
    record,
    rows,
    start,
    wait_for,
)
from tests.support.episodes import body
from tests.support.real_dimos import benchmark
from tests.support.waiting import OBEDIENT, SHELL_WAIT, WAIT, waiting

pytestmark = pytest.mark.dimos

LIMIT_S = 8
TIMEOUT = ["--timeout", (LIMIT_S - 5) / 5]


def flows(folder):
    artifact = freeze(folder, body(WAIT, "app.skills.approach()"))
    replay = ["replay", artifact, "--seeds", 0, "--benchmark"]
    suite = write_suite(
        folder,
        f"""{OBEDIENT}
SUITE = [
    EvalCase("python_exec", {WAIT + chr(10) + "print(app.skills.think(3))"!r}, Sim(REACH, "near"), exact(3)),
    EvalCase("shell", {SHELL_WAIT + "; skill think rounds=3"!r}, Sim(REACH, "near"), exact(3)),
]""",
    )
    case = ["eval", "run", suite, "--agent", f"{suite}:Obedient", "--set", f"timeout_s={LIMIT_S}"]
    script = cells(folder, f"{WAIT}\nprint('awake')", f"{GOOD_POLICY}submit_policy(policy)")
    source = folder / "cells.py"
    source.write_text(source.read_text().replace("# %%", f"# %% timeout_s={LIMIT_S}", 1))
    return {
        "exploration": ["eval", "run", REACH, "--task", "near", "--seeds", 0, *script],
        **{tool: [*case, "--task", tool, "--set", f"tool={tool}"] for tool in ("python_exec", "shell")},
        "dimos": [*replay, benchmark("BENCHMARK")],
        "episode": [*replay, REACH, *TIMEOUT],
        "realtime": [*replay, REACH, "--clock", "realtime"],
    }


@contextlib.contextmanager
def suspended(process):
    stopped = []
    try:
        while running := {psutil.Process(process.pid), *descendants(process)} - set(stopped):
            for each in running:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.suspend()
                stopped.append(each)
        yield
    finally:
        for each in stopped:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.resume()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each flow is stopped while its agent-written code waits. One pause serves them all."""
    folder, processes = tmp_path_factory.mktemp("suspended"), []
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        with contextlib.ExitStack() as stack:
            for name, arguments in flows(folder).items():
                processes.append(
                    process := start(*arguments, "--output", folder / name, env={"TMPDIR": temporary})
                )
                wait_for(lambda: len(waiting(temporary)) == len(processes), process)
                stack.enter_context(suspended(process))
            time.sleep(LIMIT_S + 0.5)
        time.sleep(0.2)  # A limit that had run out would now be noticed.
        while any(process.poll() is None for process in processes):
            for file in waiting(temporary):
                file.unlink(missing_ok=True)
            time.sleep(0.1)
        for process in processes:
            finish(process, expect=None)
    return folder


@pytest.mark.parametrize(("flow", "attempts"), [("episode", 1), ("realtime", 1), ("dimos", 2)])
def test_policy_is_not_charged_for_a_suspension(flow, attempts, runs):
    (row,) = rows(runs / flow)
    assert (row["status"], row["success"], row["attempts"]) == ("completed", True, attempts)


def test_cell_is_not_charged_for_a_suspension(runs):
    assert cell_outputs(runs / "exploration")[0] == "awake"
    assert record(runs / "exploration")["score"]["success_rate"] == 1


@pytest.mark.parametrize("tool", ["python_exec", "shell"])
def test_case_is_not_charged_for_a_suspension(tool, runs):
    (result,) = read_results(runs / tool)
    assert (result.answer, result.stop_reason, result.passed) == ("3", "answer", True)
    assert result.duration_seconds < LIMIT_S
