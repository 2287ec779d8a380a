"""Each of these costs its own episode, with a true status, and `play` checks that no process is left."""

import contextlib
import threading

import psutil
import pytest

from dimos_policy.agents.agent import Deadline
from dimos_policy.episode import stage
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.tools.repl import Repl
from tests.support.command import GOOD_POLICY, REACH
from tests.support.episodes import body, play, task_of

PRELUDE = "import ctypes, os, re, signal, sys, threading, time\nimport numpy as np\n"
WIRE = "app._connection._channel.socket"
IGNORE_SIGNALS = "for n in signal.valid_signals() - {9, 19}:\n    signal.signal(n, signal.SIG_IGN)"
IN_C = "ctypes.PyDLL(None).PyRun_SimpleString(b'sum(range(10**15))')"
FILL = "for n in range(9):\n    (file := open(str(n), 'wb')).truncate(200 << 20)"

UNRULY = {
    "endless loop": ("while True: pass", "timed_out", "0.3 s of CPU"),
    "endless loop in C": (IN_C, "timed_out", "0.3 s of CPU"),
    "endless loop in a thread": (
        "threading.Thread(target=lambda: sum(range(10**15))).start()\ntime.sleep(60)",
        "timed_out",
        "0.3 s of CPU",
    ),
    "ignored signals": (f"{IGNORE_SIGNALS}\nwhile True: pass", "timed_out", "0.3 s of CPU"),
    "exception": (
        "1 / 0",
        "policy_error",
        "ZeroDivisionError: division by zero\n  policy.py:5 in policy: 1 / 0",
    ),
    "exception that cannot be printed": (
        "class Bad(Exception):\n    __str__ = None\nraise Bad",
        "policy_error",
        "Bad: (its message could not be read)",
    ),
    "sys.exit": ("sys.exit(0)", "policy_error", "SystemExit: 0"),
    "os._exit": ("os._exit(0)", "policy_error", "exited with code 0"),
    "crash": ("ctypes.string_at(0)", "policy_error", "signal 11"),
    "suicide": ("os.kill(os.getpid(), 9)", "policy_error", "signal 9"),
    "endless recursion": ("policy(app)", "policy_error", "RecursionError"),
    "child process": ("os.fork()", "policy_error", "PermissionError"),
    "runaway memory": (
        "kept = []\nwhile True: kept.append(np.empty(1 << 26))",
        "policy_error",
        "MemoryError",
    ),
    "runaway threads": (
        "while True: threading.Thread(target=time.sleep, args=(60,)).start()",
        "policy_error",
        "can't start new thread",
    ),
    "runaway output": ("while True: print('x' * 100_000)", "policy_error", "printed more than 16 MiB"),
    "runaway output, then success": (
        "print('x' * (17 << 20))\napp.skills.approach()",
        "policy_error",
        "printed more than 16 MiB",
    ),
    "large scratch files": (f"{FILL}\ntime.sleep(60)", "policy_error", "scratch folder holds 256 MiB"),
    "hidden scratch files": (
        f"kept = []\n{FILL}\n    kept.append(file)\n    os.remove(str(n))\ntime.sleep(60)",
        "policy_error",
        "scratch folder holds 256 MiB",
    ),
    "many scratch files": (
        "for n in range(10**6): open(str(n), 'w').close()",
        "policy_error",
        "more than 5,000 files",
    ),
    "endlessly nested folders": (
        "for n in range(3000):\n    os.mkdir('a')\n    os.chdir('a')",
        "policy_error",
        "cannot be measured",
    ),
    "camera loop that never steps": ("while True: app.Camera.capture('top')", "policy_error", "12,000 calls"),
    "huge argument": ("app.skills.approach(np.zeros(1 << 21))", "policy_error", "the limit is 8,388,608"),
    "huge empty argument": ("app.skills.approach(np.zeros((1 << 31, 0)))", "policy_error", "enormous shape"),
    "bulky trace": (
        "while True:\n    try: app.skills.approach(*[['x' * 300] * 16] * 16)\n    except TypeError: pass",
        "policy_error",
        "trace of skill calls",
    ),
    "unsendable argument": ("app.skills.approach(object())", "policy_error", "object cannot be sent"),
    "non-finite action": ("app.Robot.step([np.nan, 0])", "policy_error", "must be finite"),
    "misshapen action": ("app.Robot.step([0])", "policy_error", "An action is 2 numbers"),
    "garbage": (
        f"{WIRE}.send(b'\\0\\0\\0\\3\\xc1\\xc1\\xc1')\ntime.sleep(60)",
        "policy_error",
        "not a valid message",
    ),
    "enormous message": (f"{WIRE}.send(b'\\xff' * 8)\ntime.sleep(60)", "policy_error", "the limit is"),
    "pickle": (
        f"import pickle\ndata = pickle.dumps(os.system)\n{WIRE}.send(len(data).to_bytes(4, 'big') + data)\ntime.sleep(60)",
        "policy_error",
        "The policy sent",
    ),
    "half a message, then exit": (f"{WIRE}.send(b'\\0\\0\\1\\0ab')\nos._exit(5)", "policy_error", "code 5"),
    "closed socket": (f"{WIRE}.close()\nwhile True: pass", "timed_out", "0.3 s of CPU"),
}
SLOW = {
    "sleep": ("time.sleep(600)", "timed_out", "kept the robot waiting"),
    "stopped": ("os.kill(os.getpid(), signal.SIGSTOP)", "timed_out", "kept the robot waiting"),
    "half a message": (
        f"{WIRE}.send(b'\\0\\0\\1\\0ab')\ntime.sleep(600)",
        "timed_out",
        "kept the robot waiting",
    ),
    "replies never read": (
        "while True: app._connection._channel.send(['call', 'Camera', 'capture', ['top'], {}])",
        "timed_out",
        "kept the robot waiting",
    ),
}


def costs_its_own_episode_alone(code, status, error):
    played = play(PRELUDE + body(code), timeout_s=0.3 if status == "timed_out" else 20)
    assert played.outcome == (status, False), played.row["error"]
    assert error in played.row["error"]
    assert len(played.files["log.jsonl"]) < 40 << 20
    assert play(GOOD_POLICY).outcome == ("completed", True)


@pytest.mark.parametrize("name", [*UNRULY, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_unruly_policy_costs_its_own_episode_alone(name):
    costs_its_own_episode_alone(*(UNRULY | SLOW)[name])


@pytest.mark.slow
@pytest.mark.parametrize("cpu_s", [0.5, pytest.param(6.5, marks=pytest.mark.release)])
@pytest.mark.parametrize("skill", ["think", "add_up"], ids=["in Python", "in C"])
def test_skill_that_is_set_computing_for_ever_costs_its_own_episode_alone(skill, cpu_s, monkeypatch):
    assert stage.skill_cpu_s(0.3) == 6.5
    monkeypatch.setattr(stage, "skill_cpu_s", lambda _: cpu_s)
    code = f"app.skills.{skill}(10**15)"
    costs_its_own_episode_alone(code, "timed_out", f"skill calls used more than {cpu_s} s")


@pytest.mark.slow
def test_stalling_in_mid_message_for_longer_than_a_blueprint_may_be_silent_earns_no_retry():
    impatient = task_of(REACH.replace(":BENCHMARK", ":IMPATIENT"))
    played = play(PRELUDE + body(f"{WIRE}.send(b'0')", "time.sleep(600)"), impatient, timeout_s=0.7)
    assert played.outcome == ("timed_out", False)


def test_endless_loop_at_module_level_times_out():
    assert play("while True: pass\n" + GOOD_POLICY, timeout_s=0.3).outcome == ("timed_out", False)


@pytest.mark.parametrize(
    ("action", "success", "steps"), [("10 * offset", True, 5), ("0 * offset", False, 100)]
)
def test_policy_cannot_swallow_its_stop(action, success, steps):
    loop = f"try:\n        offset = app.Robot.sense()['offset']\n        app.Robot.step({action})"
    played = play(body(f"while True:\n    {loop}\n    except BaseException:\n        print('swallowed')"))
    assert (*played.outcome, played.printed) == ("completed", success, "")
    assert played.row["steps"] <= steps if success else played.row["steps"] == steps


def test_unconfined_children_end_with_the_policy_even_though_they_hold_its_socket():
    child = "if (pid := os.fork()) == 0:\n    signal.signal(15, signal.SIG_IGN)\n    time.sleep(600)"
    played = play(PRELUDE + body(child, "print(pid)", "os._exit(0)"), isolation="process")
    assert played.outcome == ("policy_error", False)
    with contextlib.suppress(psutil.NoSuchProcess):
        orphan = psutil.Process(int(played.printed))
        assert not psutil.wait_procs([orphan], timeout=2)[1] or orphan.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("fault", ["diverge", "nan"])
def test_driving_the_physics_to_diverge_is_the_policy_s_error_and_earns_no_retry(fault):
    played = play(GOOD_POLICY, task_of(fault=fault), seed=1)
    assert (*played.outcome, played.row["error"]) == (
        "policy_error",
        False,
        "The policy's actions made the physics diverge.",
    )


def test_recording_too_much_is_a_policy_error(monkeypatch):
    monkeypatch.setattr("dimos_policy.episode.stage.MAX_RECORDED_BYTES", 100_000)
    played = play(body("while True:\n    app.Camera.capture('top')\n    app.Robot.step([0, 0])"))
    assert played.outcome == ("policy_error", False)
    assert "The recording passed" in played.row["error"]


@pytest.fixture(scope="module")
def repl():
    def answer(request):
        return [request[0], "refused", None]

    globals_data = {"trials": [], "first_look": {}}
    session = Repl(
        Sandbox(),
        "dimos_runtime.guest.submission:make_globals",
        lambda: globals_data,
        answer,
        Deadline(threading.Event()),
    )
    with contextlib.closing(session):
        yield session


LINK = "import gc\nlink = next(each for each in gc.get_objects() if type(each).__name__ == 'Channel' and each.fileno() > 0)\n"
CELLS = {
    "endless loop": ("while True: pass", "interrupted after 1 s. Your variables are kept", True),
    "runaway output": ("while True: print('x' * 1000)", "characters left out", True),
    "runaway memory": ("np.empty(1 << 30)", "MemoryError", True),
    "sys.exit": ("sys.exit(3)", "SystemExit", True),
    "child process": ("os.fork()", "PermissionError", True),
    "input": ("input()", "does not support input", True),
    "os._exit": ("os._exit(0)", "The kernel died", False),
    "crash": ("ctypes.string_at(0)", "The kernel died", False),
    "endless loop in C": (IN_C, "did not stop when interrupted", False),
    "ignored signals": (f"{IGNORE_SIGNALS}\nwhile True: pass", "did not stop when interrupted", False),
    "runaway scratch files": (FILL, "over its quota", False),
    "garbage": (f"{LINK}link.socket.send(b'\\0\\0\\0\\1\\xc1')\ntime.sleep(9)", "not a request", False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CELLS)
def test_agent_is_told_what_became_of_an_unruly_cell_and_of_its_variables(name, repl):
    code, told, kept = CELLS[name]
    assert not repl.execute(f"{PRELUDE}before = 41").is_error
    kernel = psutil.Process(repl._kernel.process.pid)
    result = repl.execute(code, timeout_s=1 if "while True" in code or code == IN_C else 30)
    (text,) = result.content
    assert result.is_error
    assert told in text
    assert len(text) <= 32_000
    assert ("variables, definitions and scratch files are gone" not in text) == kept == kernel.is_running()
    assert repl.execute("'before' in dir(), callable(submit_policy)").content == [f"({kept}, True)"]
