import json
import time

import psutil
import pytest

from tests.support.command import (
    GOOD_POLICY,
    IDLE_POLICY,
    ONE_WORKER,
    REACH,
    cell_outputs,
    cells,
    descendants,
    finish,
    invoke,
    record,
    rows,
    start,
    survivors,
    wait_for,
)
from tests.support.harbor import validate_trajectory
from tests.support.provider import Provider, hang, message, python_exec

pytestmark = pytest.mark.slow

SUBMIT = "submit_policy(policy)"
KEY = "sk-test-0123456789abcdef"


def explore(folder, *codes, flags=()):
    run = folder / "run"
    invoke(
        "eval",
        "run",
        REACH,
        "--task",
        "near",
        "--seeds",
        "0-3",
        "--output",
        run,
        *ONE_WORKER,
        *cells(folder, *codes),
        *flags,
    )
    return run


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return explore(
        tmp_path_factory.mktemp("session"),
        f"def policy(app): pass\n{SUBMIT}",
        f"def policy(app: Dimos) -> None:\n    app.skills.fly()\n{SUBMIT}",
        "import numpy as np\nGAIN = np.array([1.0, 1.0])\nGAIN *= 10\ndef steer(offset): return GAIN * offset\n1 / 0",
        "def policy(app: Dimos) -> None:\n    print('hello')\n    open('notes', 'w').close()\n    while True:\n"
        f"        app.Robot.step(steer(app.Robot.sense()['offset']))\ngood = {SUBMIT}\nGAIN[:] = 0",
        "print(good.outcome.success, good.read_logs('policy')[0]['event'], good.open_memory().streams.action.count())",
        f"{IDLE_POLICY}for _ in range(4): {SUBMIT}",
        SUBMIT,
        "freeze_policy(good)\nprint(len(trials))",
    )


def test_refused_submissions_cost_no_trial_and_say_why(session):
    signature, skill = cell_outputs(session)[:2]
    assert "def policy(app: Dimos) -> None" in signature
    assert 'no attribute "fly"' in skill
    assert "No trial was spent" in skill
    assert [(row["trial"], row["seed"]) for row in rows(session, "debug")] == [
        (n + 1, 1000 + n) for n in range(5)
    ]


def test_trial_is_stopped_and_readable(session):
    assert cell_outputs(session)[4] == f"True hello {rows(session)[0]['steps']}"


def test_sixth_submission_is_refused(session):
    assert "All 5 trials are spent" in cell_outputs(session)[6]
    assert cell_outputs(session)[7].endswith("5")


def test_named_trial_is_frozen_with_its_values_as_they_stood_and_debug_episodes_do_not_count(session):
    result = record(session)
    assert (result["score"]["episodes"], result["score"]["successes"]) == (4, 4)
    assert result["explorations"][0]["frozen_trial"] == 1
    assert {row["policy_sha256"] for row in rows(session, "heldout")} == {rows(session)[0]["policy_sha256"]}
    manifest = json.loads((session / "tasks/near/0/artifact/manifest.json").read_text())
    assert manifest["debug_scenes"] == [row["initial_state_sha256"] for row in rows(session, "debug")]


def test_last_accepted_policy_is_frozen_when_the_turns_run_out(tmp_path):
    codes = (GOOD_POLICY + SUBMIT, IDLE_POLICY + SUBMIT, GOOD_POLICY + SUBMIT)
    result = record(explore(tmp_path, *codes, flags=["--set", "max_turns=2"]))
    (exploration,) = result["explorations"]
    assert (exploration["stop_reason"], exploration["frozen_trial"], result["score"]["success_rate"]) == (
        "max_turns",
        2,
        0,
    )


def test_time_limit_cuts_a_running_cell_and_freezes_the_last_accepted_policy(tmp_path):
    codes = (GOOD_POLICY + SUBMIT, "import time; time.sleep(55)", IDLE_POLICY + SUBMIT)
    run = explore(tmp_path, *codes, flags=["--set", "timeout_s=20"])
    assert (record(run)["explorations"][0]["stop_reason"], record(run)["score"]["success_rate"]) == (
        "timeout",
        1,
    )
    assert "time for this session is up" in cell_outputs(run)[1]


def test_agent_that_freezes_nothing_scores_zero_also_on_replay(tmp_path):
    run = explore(tmp_path, "print('I give up')")
    invoke("replay", run, "--seeds", "7-9", *ONE_WORKER, "--output", tmp_path / "again")
    for folder, count in ((run, 4), (tmp_path / "again", 3)):
        score = record(folder)["score"]
        assert (record(folder)["status"], score["episodes"], score["success_rate"]) == ("completed", count, 0)


def pi(provider, target, run, *flags):
    arguments = ["eval", "run", target, "--output", run, "--agent.base-url", provider.base_url, *flags]
    return start(*arguments, env={"OPENAI_API_KEY": KEY})


def invoke_pi(provider, run, *flags, expect=0):
    arguments = [
        "eval",
        "run",
        REACH,
        "--task",
        "near",
        "--output",
        run,
        "--agent.base-url",
        provider.base_url,
    ]
    invoke(*arguments, *ONE_WORKER, *flags, env={"OPENAI_API_KEY": KEY}, expect=expect)


BLIND = "def policy(app: Dimos) -> None:\n    app.skills.close_gripper()\n"
LIFT = """\
import numpy as np
def policy(app: Dimos) -> None:
    frame = app.Camera.capture("front")
    red, green, blue = np.moveaxis(frame.rgb.astype(float), -1, 0)
    points = frame.points()[(red > 2 * green) & (red > 2 * blue)]
    x, y, height = points[points[:, 2] > points[:, 2].max() - 0.002].mean(axis=0)
    yaws = np.linspace(-np.pi / 4, np.pi / 4, 45)
    yaw = yaws[np.ptp(points[:, :2] @ [np.cos(yaws), np.sin(yaws)], axis=0).argmin()]
    app.skills.move_to_pose([x, y, 0.13], yaw=yaw)
    app.skills.move_to_pose([x, y, height / 2])
    app.skills.close_gripper()
    app.skills.move_linear([0, 0, 0.15])
"""


def census(process):
    """Of this run's processes: which are Pi or a kernel, and which hold the key."""
    agents, keyed = set(), set()
    for each in descendants(process):
        try:
            is_pi = "node" in each.exe()
            if is_pi or any(
                "zmq" in part.path for part in each.memory_maps() if "boot.py" in " ".join(each.cmdline())
            ):
                agents.add("pi" if is_pi else "kernel")
            if KEY in each.environ().values() and each.cmdline() != process.args:
                keyed.add("pi" if is_pi else " ".join(each.cmdline()))
            assert KEY not in " ".join(each.cmdline())
        except psutil.Error:
            continue
    return agents, keyed


@pytest.mark.pi
def test_real_pi_on_a_scripted_provider_explores_lift_and_is_gone_before_scoring(tmp_path):
    run, during = tmp_path / "run", []

    def last(_):
        during.append(census(process))
        return message("It lifts the cube.")

    script = [
        python_exec(f"import os\nprint(dict(os.environ))\ndef policy(app): pass\n{SUBMIT}"),
        python_exec(f"{BLIND}trial = {SUBMIT}\ndisplay(trial.snapshots('front')[0])\ntrial"),
        python_exec(LIFT + SUBMIT),
        last,
    ]
    with Provider(script) as provider:
        process = pi(provider, "tabletop", run, "--task", "lift", "--seeds", "0-5", *ONE_WORKER)
        wait_for(lambda: (tmp_path / "run.partial/tasks/lift/0/artifact").exists(), process)
        scoring = []
        while process.poll() is None:
            scoring.append(census(process))
            time.sleep(0.1)
        finish(process)
    assert during == [({"pi", "kernel"}, {"pi"})]
    assert len(scoring) > 5
    assert all(each == (set(), set()) for each in scoring)

    first, final = provider.requests[0], provider.requests[-1]
    assert (first.body["model"], first.body["reasoning"]["effort"], first.key) == (
        "gpt-5.6-luna",
        "medium",
        KEY,
    )
    assert "def move_to_pose" in first.prompt
    assert "submit_policy" in first.system
    assert len(final.images) == len(first.images) + 1
    assert "No trial was spent" in final.tool_outputs[0]
    assert [row["success"] for row in rows(run, "debug")] == [False, True]
    assert record(run)["score"]["episodes"] == 6
    assert record(run)["score"]["success_rate"] >= 0.9
    assert (run / "tasks/lift/0/pi-transcript.jsonl").is_file()
    assert [path for path in run.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []
    validate_trajectory(run / "tasks/lift/0/trajectory.json")


@pytest.mark.pi
def test_spend_limit_freezes_the_last_accepted_policy(tmp_path):
    script = [python_exec(GOOD_POLICY + SUBMIT).using(completion=50_000), python_exec(IDLE_POLICY + SUBMIT)]
    with Provider(script) as provider:
        invoke_pi(provider, tmp_path / "run", "--seeds", "0", "--set", "max_cost_usd=0.001")
    result = record(tmp_path / "run")
    assert (result["explorations"][0]["stop_reason"], result["score"]["success_rate"]) == ("max_cost", 1)
    assert result["cost"]["cost_usd"] > 0.001
    assert len(provider.requests) == 1


@pytest.mark.pi
def test_provider_that_never_answers_is_not_a_score_of_zero(tmp_path):
    with Provider(lambda _: hang()) as provider:
        invoke_pi(provider, tmp_path / "run", "--set", "timeout_s=3", expect=1)
    assert record(tmp_path / "run")["score"]["success_rate"] is None


@pytest.mark.pi
def test_kill_9_leaves_neither_pi_nor_a_busy_kernel(tmp_path):
    with Provider([python_exec(GOOD_POLICY + SUBMIT), python_exec("while True: pass")]) as provider:
        process = pi(provider, REACH, tmp_path / "run", "--task", "near")
        wait_for(lambda: len(provider.requests) == 2, process)
        assert census(process)[0] == {"pi", "kernel"}
        process.kill()
        assert survivors(process, wait_s=2.0) == []
        process.communicate()


def test_agent_that_reports_only_at_the_end_keeps_its_steps_and_cost_and_its_failure_is_no_score(tmp_path):
    (tmp_path / "terse.py").write_text(
        "from dimos_policy import Agent, AgentResult, Step, Usage\n"
        "class Terse(Agent):\n"
        "    name = 'terse'\n"
        "    def run(self, prompt, tools, limits):\n"
        "        return AgentResult([Step(timestamp='2026-01-01T00:00:00Z')], '', Usage(cost_usd=3), 'error')\n"
    )
    flags = ["--task", "near", "--seeds", "0", "--agent", "terse:Terse"]
    invoke("eval", "run", REACH, "--output", "run", *flags, cwd=tmp_path, expect=1)
    result = record(tmp_path / "run")
    assert (result["score"]["success_rate"], result["cost"]["cost_usd"]) == (None, 3)
    assert result["explorations"][0]["turns"] == 1
