"""The case flow, with scripted agents of a user's own."""

import json
import re
import signal
import time

import pytest

from dimos_policy import EvalCase, Image, Refused
from dimos_policy.evaluations.cases import attempt
from dimos_policy.stats import clustered_wilson
from dimos_policy.store.results import read_results
from tests.support import command as cli
from tests.support.cases import evaluate, tool_outputs, write_suite
from tests.support.harbor import validate_trajectory

# The instruction is a Python expression, and its value is the answer.
AGENT = """
import os, pathlib, threading, psutil
from dimos_policy.agents.cases.case_agent import CaseAgent
from dimos_policy.agents.agent import Prompt
HERE, MEETING = pathlib.Path(__file__).parent, threading.Barrier(2)

class Own(Agent):
    name = "own"
    style: str = "terse"

    def describe(self):
        return super().describe() | {"scripted": True}

    def run(self, prompt, tools, limits):
        def call(name, **arguments):
            result = next(tool for tool in tools if tool.name == name).call(arguments)
            made = ToolCall(id=os.urandom(4).hex(), name=name, arguments=arguments, result=tuple(result.content))
            limits.on_step(Step(calls=(made,)))
            return result.content[0]

        with (HERE / "asked").open("a") as file:
            print(prompt.content[-1], file=file)
        limits.on_usage(usage := Usage(prompt_tokens=10, cost_usd=0.25))
        began = time.monotonic()
        answer = str(eval(prompt.content[-1], globals() | locals()))
        stop = "timeout" if time.monotonic() - began >= limits.timeout_s - 0.1 else "answer"
        return AgentResult([Step(message=answer)], answer, usage, "cancelled" if limits.cancel.is_set() else stop)

class Bare(Own, CaseAgent):
    def equip(self, instruction, env):
        return Prompt("", instruction), env.skills().tools if env.kind == "Sim" else ()

class Raw(Bare):
    def run(self, prompt, tools, limits):
        return eval(prompt.content[-1])

def fail():
    raise InfrastructureError("")

class Shelled(Own, CaseAgent):
    def equip(self, instruction, env):
        return Prompt("", instruction), env.shell().tools
"""
COASTING = """
import numpy as np
from dimos_runtime import Blueprint, Module, skill
from dimos_scorers import Score, World, WorldSpec

class Puck(World):
    '''After a push of 1 it slides 1/2, 1/4, 1/8 ... metres a tick.'''

    def __init__(self, task):
        self.spec = WorldSpec("Push.", [0], [1], control_hz=4, horizon=40)
    def reset(self, seed):
        self.x = self.v = self.ticks = 0.0
    def step(self, action):
        self.v = (self.v + action[0]) / 2
        self.x, self.ticks = self.x + self.v, self.ticks + 1
    def sense(self):
        return {"x": np.array([self.x]), "clock": np.array([self.ticks])}
    def score(self):
        return Score(False, self.x)
    def state(self):
        return np.array([self.x, self.v])
    def facts(self):
        return {"ticks": self.ticks}

class Cue(Module):
    @skill
    def push(self) -> None:
        self.robot.step([1])

BLUEPRINT = Blueprint(Cue())
"""


def run(folder, cases, agent="Bare", config=None, **settings):
    suite = write_suite(folder, f"{AGENT}\nSUITE = [{cases}]")
    return evaluate(suite, folder / "out", f"{suite}:{agent}", config, **settings)


def asked(folder):
    return (folder / "asked").read_text().splitlines()


@pytest.mark.slow
def test_suite_counts_every_kind_of_result_and_a_raising_grader_costs_one_case(tmp_path):
    cases = """
        EvalCase("right", "MEETING.wait(60) * 0", None, exact(0), group="pair", tags=["a"]),
        EvalCase("wrong", "MEETING.wait(60) * 0", None, exact(1), group="pair", tags=["a"]),
        EvalCase("half", "1", None, lambda outcome: 0.5, threshold=0.5, tags=["b"]),
        EvalCase("invalid", "'many'", None, exact(1), tags=["b"]),
        EvalCase("raises", "1", None, lambda outcome: 1 / 0, tags=["b"]),
        EvalCase("too_high", "1", None, lambda outcome: 7, tags=["b"]),
        EvalCase("ungraded", "1", tags=["b"]),
        EvalCase("untagged", "1", Dataset("absent.db")),
        EvalCase("past_the_limit", "1", Dataset("absent.db"), tags=["b"]),
    """
    suite, output = write_suite(tmp_path, f"{AGENT}\nSUITE = [{cases}]"), tmp_path / "out"
    flags = ("--agent", "suite:Bare", "--set", "style=kind", "--tags", "a,b", "--limit", 7, "--workers", 2)
    done = cli.command("eval", "run", "suite", "--output", output, *flags, cwd=suite.parent)
    assert [(row.case_id, row.status, row.score, row.passed) for row in read_results(output)] == [
        ("right", "graded", 1, True),
        ("wrong", "graded", 0, False),
        ("half", "graded", 0.5, True),
        ("invalid", "invalid", 0, False),
        ("raises", "grader_error", 0, False),
        ("too_high", "grader_error", 0, False),
        ("ungraded", "ungraded", None, None),
    ]
    summary = json.loads((output / "summary.json").read_text())
    expected = {"pass_rate": 2 / 6, "mean_score": 0.25, "groups": 6, "grader_errors": 2, "cost_usd": 1.75}
    assert {key: summary[key] for key in expected} == expected
    assert summary["ci95"] == list(clustered_wilson([(1, 2), (1, 1), (0, 1), (0, 1), (0, 1)]))
    assert "2/6 = 33.3% passed" in done.stdout
    assert "invalid answers: 1; not graded: 1; grader errors: 2" in done.stdout
    assert cli.record(output)["agent"]["style"] == "kind"
    assert "ZeroDivisionError" in (output / "run.log").read_text()
    assert "too_high" in (output / "report.html").read_text()
    validate_trajectory(output / "cases" / "right" / "trajectory.json")


def test_retries_and_resume_keep_the_first_failure_and_never_repeat_a_finished_case(tmp_path):
    flaky = "(HERE / 'fixed').read_text()"
    cases = f'EvalCase("fine", "1", None, exact(1)), EvalCase("flaky", "{flaky}", None, exact(1))'
    record, rows = run(tmp_path, cases, config={"retries": 1}, workers=1)
    assert (record.status, rows["flaky"].status) == ("failed", "infrastructure_error")
    assert (record.report["pass_rate"], record.report["infrastructure_errors"]) == (0.5, 1)
    with pytest.raises(Refused, match="case fine was"):
        run(tmp_path, cases.replace('"1"', '"1+0"'), resume=True)
    with pytest.raises(Refused, match="graders was"):
        run(tmp_path, cases.replace("exact(1)", "exact(2)", 1), resume=True)
    with pytest.raises(Refused, match="groups and tags was"):
        run(tmp_path, cases.replace("exact(1)", "exact(1), group='pair'"), resume=True)
    (tmp_path / "fixed").write_text("1")
    record, rows = run(tmp_path, cases, resume=True)
    assert (record.status, record.report["pass_rate"], record.cost.cost_usd) == ("completed", 1, 1.0)
    assert asked(tmp_path) == ["1", flaky, flaky, flaky]
    assert ["FileNotFoundError" in each for each in rows["flaky"].earlier_errors] == [True, True]
    assert rows["flaky"].cost_usd == 0.75
    assert len(list((tmp_path / "out/cases/flaky/attempts").glob("[12]/trajectory.json"))) == 2


@pytest.mark.slow
def test_interrupted_suite_resumes(tmp_path):
    waits = "(HERE / 'go').exists() or limits.cancel.wait(100)"
    suite = write_suite(tmp_path, f'{AGENT}\nSUITE = [EvalCase("a", "1"), EvalCase("b", "{waits}")]')
    words = ("eval", "run", suite, "--output", tmp_path / "out", "--agent", f"{suite}:Bare", "--workers", 1)
    process = cli.start(*words)
    while process.poll() is None and not ((tmp_path / "asked").exists() and len(asked(tmp_path)) == 2):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    cli.finish(process, expect=130)
    assert [row.case_id for row in read_results(tmp_path / "out.partial")] == ["a"]
    (tmp_path / "go").touch()
    cli.invoke(*words, "--resume")
    assert asked(tmp_path) == ["1", waits, waits]


@pytest.mark.slow
def test_own_agent_gets_a_repl_over_each_environment(tmp_path):
    import PIL.Image

    PIL.Image.new("RGB", (6, 4)).save(tmp_path / "a.png")
    cases = """
        EvalCase("none", "call('python_exec', code='6 * 7')", None, exact(42)),
        EvalCase("dataset", "call('python_exec', code='memory.streams.odom.count()')", Dataset("tour.db", "odom", 0.2),
                 lambda outcome: (outcome.answer, outcome.memory.streams.odom.count()) == ("3", 11)),
        EvalCase("image", "call('python_exec', code='open(IMAGE, \\"rb\\").read(4)')", ImageFile("a.png"),
                 lambda outcome: "PNG" in outcome.answer),
        EvalCase("sim", "call('approach')", Sim(REACH, "far"), lambda outcome: outcome.success),
    """
    _, rows = run(tmp_path, cases, "Own")
    assert [row.passed for row in rows.values()] == [True] * 4


@pytest.mark.slow
def test_script_plays_its_cells_in_each_environment_and_two_runs_compare(tmp_path):
    import PIL.Image

    PIL.Image.new("RGB", (6, 4)).save(tmp_path / "a.png")
    cases = """
        EvalCase(name, "1", environment, lambda o, name=name: o.trajectory[0].calls[0].result == (name,))
        for name, environment in
        dict(nothing=None, memory=Dataset("tour.db"), IMAGE=ImageFile("a.png"), app=Sim(REACH, "far")).items()
    """
    suite = write_suite(tmp_path, f"{AGENT}\nSUITE = [{cases}]")
    (tmp_path / "cells.py").write_text("print(*({'memory', 'IMAGE', 'app'} & set(globals()) or ['nothing']))")
    _, rows = evaluate(suite, tmp_path / "script", "script", cells=tmp_path / "cells.py")
    assert [row.passed for row in rows.values()] == [True] * 4
    validate_trajectory(tmp_path / "script/cases/IMAGE/trajectory.json")
    evaluate(suite, tmp_path / "own", f"{suite}:Bare")
    compared = cli.invoke("compare", tmp_path / "own", tmp_path / "script").stdout
    assert ("0/4" in compared, "4/4" in compared) == (True, True)


@pytest.mark.slow
def test_sim_settles_until_at_rest_and_its_grader_sees_the_privileged_end(tmp_path):
    (tmp_path / "coasting.py").write_text(COASTING)
    cases = """*(
        EvalCase(name, "call('push')", Sim(Benchmark("puck", "coasting:Puck", ["t"], blueprint="coasting:BLUEPRINT"),
                 "t", **fields), lambda o, ticks=ticks: (o.facts["ticks"], o.memory.streams.readings.count() - 1,
                 o.reward, o.success, len(o.trajectory)) == (ticks, ticks, 1 - 0.5**ticks, False, 1))
        for name, fields, ticks in [
            ("unsettled", dict(at_rest_s=0), 1),
            ("near", dict(position="x", at_rest_m=0.1), 6 + 4),
            ("nearer", dict(position="x", at_rest_m=0.01, at_rest_s=2), 8 + 8),
            ("never_at_rest", dict(), 40),
        ])
    """
    _, rows = run(tmp_path, cases)
    assert [row.passed for row in rows.values()] == [True] * 4


@pytest.mark.slow
def test_timeout_stops_a_skill_and_a_command_under_way_before_grading(tmp_path):
    cases = """
        EvalCase("skill", "call('bash', command='skill approach ticks=1; skill think rounds=1000000000000')",
                 Sim(REACH, "far"), lambda o: o.memory.streams.action.count() == 1, timeout_s=12),
        EvalCase("command", "call('bash', command='echo $$; sleep 987 & sleep 987')", None, timeout_s=12,
                 grade=lambda o: ["sleep", "987"] not in [p.info["cmdline"] for p in psutil.process_iter(["cmdline"])]),
    """
    _, rows = run(tmp_path, cases, "Shelled")
    assert [(row.stop_reason, row.passed, row.tool_calls) for row in rows.values()] == [
        ("timeout", True, 1)
    ] * 2
    assert re.fullmatch(
        r"\d+\n\[The time for this session is up.]", *tool_outputs(tmp_path / "out", "command")
    )


def test_agent_that_leaves_no_proper_result_costs_its_own_case(tmp_path):
    errors = {
        "AgentResult([], 4, Usage(), 'answer')": "AgentResult.answer must be text",
        "AgentResult([], '4', Usage(), 'max_steps')": "stop_reason must be one of: answer,",
        "AgentResult([], '4', Usage(), 'cancelled')": "limits.cancel is not set",
        "AgentResult([], '', Usage(), 'timeout')": "no reply at all within 3600 s",
        "'4'": "must return an AgentResult",
        "fail()": "",
    }
    texts = [*errors, "AgentResult([], '4', Usage(), 'answer')"]
    _, rows = run(
        tmp_path, f"EvalCase(str(n), text, None, exact(4)) for n, text in enumerate({texts})", "Raw"
    )
    *lost, fine = rows.values()
    for row, words in zip(lost, errors.values(), strict=True):
        assert (row.status, words in row.error) == ("infrastructure_error", True)
    assert fine.passed


def test_lone_image_is_an_instruction():
    assert EvalCase("a", Image(data=b"")).instruction == (Image(data=b""),)


def test_agent_that_ignores_its_time_limit_is_not_graded(tmp_path, monkeypatch):
    monkeypatch.setattr(attempt, "_STOP_WITHIN_S", 0.1)
    _, rows = run(tmp_path, 'EvalCase("a", "MEETING.wait(5)", None, lambda o: 1, timeout_s=0.1)')
    assert (rows["a"].status, rows["a"].score) == ("infrastructure_error", 0)
    assert "still running" in rows["a"].error


@pytest.mark.slow
def test_world_that_fails_is_never_the_agents_failure(tmp_path):
    sim = 'Sim(REACH, "far", 1, options={"fault": "raise"})'
    record, rows = run(tmp_path, f'EvalCase("a", "call(\'approach\')", {sim}, lambda o: 1)')
    assert (record.status, rows["a"].status) == ("failed", "infrastructure_error")
    assert "scorer-s-own-words" in (tmp_path / "out/run.log").read_text()
    assert "scorer-s-own-words" not in (tmp_path / "out/cases/a/trajectory.json").read_text()


@pytest.mark.slow
def test_shell_survives_bad_commands(tmp_path):
    commands = {
        "skill approch": "Did you mean 'approach'?",
        "skill approach 3": "is not KEY=VALUE",
        "skill approach speed=3": "TypeError",
        "skill --list": "approach(ticks: int = 50) -> Approach",
        "rm -r .skill-calls; for n in 1 2 3; do skill think rounds=$n & done | sort | xargs": "0 1 3",
        "python -c \"import subprocess; subprocess.run(['skill', 'Robot.tick'])\"": "0",
        "yes | head -c 100000": "bytes left out",
        "exit 3": "[Exit status 3.]",
        "a\0b": "`command` must be text",
        "for n in $(seq 80); do sleep 60 & done; wait": "more than 64 processes",
        "touch $(seq 5001)": "over its quota",
        "ls | wc -l": "0",
        "python -c 'import dimos_scorers'": "Error",
        "python -c 'import socket; socket.socket()'": "PermissionError",
    }
    expression = f"[call('bash', command=each) for each in {list(commands)!r}]"
    run(tmp_path, f'EvalCase("a", {expression!r}, Sim(REACH, "far"))', "Shelled")
    for expected, output in zip(commands.values(), tool_outputs(tmp_path / "out", "a"), strict=True):
        assert expected in output


@pytest.mark.parametrize(
    ("cases", "config", "words"),
    [
        ('EvalCase("a", "1", Dataset("absent.db"))', {}, "Case a: environment.path: there is no recording"),
        ('EvalCase("a", "1", Dataset("tour.db", "odo"))', {}, "Case a: environment.select: KeyError"),
        ('EvalCase("a", "1", Dataset("tour.db", "late_notes", 0.9))', {}, "the stream 'late_notes' is empty"),
        ('EvalCase("a", "1", Dataset("tour.db", progress=0))', {}, "Dataset.progress must be above 0"),
        ('EvalCase("a", "1", ImageFile("tour.db"))', {}, "is not a whole PNG"),
        ('EvalCase("a", "1", Sim(REACH, "nearr"))', {}, "environment.task: Unknown task 'nearr'"),
        (
            'EvalCase("a", "1", Sim(REACH, "near", position="x"))',
            {},
            "Unknown reading 'x'. Choose from: offset",
        ),
        ('EvalCase("a", "1", Dataset(None))', {}, "Dataset.path must be a file's path"),
        ('EvalCase("a", "1", Sim(REACH, "near", options=["a"]))', {}, "Sim.options must be a dict"),
        ('EvalCase("../a", "1")', {}, "cannot name a folder"),
        ('EvalCase("a", "1", tags="x")', {}, "tags must be a list"),
        ('EvalCase("a", "1"), EvalCase("A", "1")', {}, "2 cases have the id 'a'"),
        ('EvalCase("a", "1", tags=["maps"])', {"tags": "map"}, "Unknown tag 'map'. Did you mean 'maps'?"),
        ('EvalCase("a", "1")', {"limit": 0}, "limit: "),
        ("", {}, "one EvalCase or more"),
    ],
)
def test_bad_suite_is_refused_before_the_run(tmp_path, cases, config, words):
    with pytest.raises(Refused, match=re.escape(words)):
        run(tmp_path, cases, config=config)
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("agent", "words"), [("Sim", "subclass of dimos_policy.Agent"), ("Nobody", "Own, Bare")]
)
def test_wrong_own_agent_is_refused(tmp_path, agent, words):
    with pytest.raises(Refused, match=words):
        run(tmp_path, 'EvalCase("a", "1")', agent)


def test_flags_of_one_kind_of_run_are_refused_for_the_other(tmp_path):
    with pytest.raises(Refused, match="reach is a benchmark"):
        evaluate(cli.REACH, tmp_path / "out", "pi", {"limit": 2})
    with pytest.raises(Refused, match="blind answers cases"):
        evaluate(cli.REACH, tmp_path / "out", "blind")
