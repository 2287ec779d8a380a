"""Adapters in the case flow. The agents are scripts, or real Pi on a scripted provider: no model is involved."""

import json
import re
import sys
from collections import Counter

import numpy as np
import pytest

import dimos_scorers.graders.grid
from dimos_policy import BenchmarkAdapter, BenchmarkItem, EvalCase, Refused, evaluate, load_run
from dimos_policy.builtin.grid import TEXT
from dimos_policy.stats import clustered_wilson, wilson
from dimos_policy.store.files import sha256
from tests.support.cases import KEY, tool_outputs
from tests.support.command import ROOT, cells, invoke, record, record_of
from tests.support.provider import Provider, http_error, message
from tests.support.questions import solve_grid

AGENT = """
from dimos_policy import AgentResult, Usage
from dimos_policy.agents.cases.case_agent import CaseAgent
from dimos_policy.agents.agent import Prompt
import pathlib

class Echo(CaseAgent):
    name = "echo"
    def equip(self, instruction, env):
        return Prompt("", instruction), ()
    def run(self, prompt, tools, limits):
        folder, (question,) = pathlib.Path(__file__).parent, prompt.content
        with (folder / "asked").open("a") as file:
            print(question, file=file)
        failing = (folder / "asked").read_text().split().count(question) <= question.count("!")
        return AgentResult([], question, Usage(cost_usd=0.5), "error" if failing else "answer", "It broke.")
"""


class Words(BenchmarkAdapter):
    """The agent repeats the question, after failing once for each "!". A word that starts with "y" is right."""

    name, revision = "words", "1"

    def __init__(self, *groups):
        self.groups = groups

    def iter_items(self):
        for number, group in enumerate(self.groups):
            for index, word in enumerate(group.split()):
                yield BenchmarkItem(f"q{number}-{index}", word, f"g{number}")

    def score(self, replies, folder):
        (folder / "native.json").write_text(json.dumps({name: each.text for name, each in replies.items()}))
        return {name: (each.text[:1] == "y", each.text.strip("?") or None) for name, each in replies.items()}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "echo.py").write_text(AGENT)

    def run(adapter, output="run", resume=False, **config):
        agent = f"{tmp_path / 'echo.py'}:Echo"
        return record_of(
            evaluate, adapter, tmp_path / output, agent=agent, config=config, workers=1, resume=resume
        )

    return run


def stored(folder, name):
    return json.loads((folder / name).read_text())


def test_manifest_and_records_say_what_was_asked(run, tmp_path):
    result = run(Words("y0 n0", "y1 ?", "y2 n2"), groups=2, seed=2)
    manifest = stored(tmp_path, "run/manifest.json")
    asked = [("q1-0", 2, "y1"), ("q1-1", 3, "?"), ("q2-0", 4, "y2"), ("q2-1", 5, "n2")]
    assert manifest.pop("questions") == [
        {"id": name, "ordinal": row, "group": f"g{row // 2}", "sha256": sha256(word.encode())}
        for name, row, word in asked
    ]
    assert re.fullmatch("[0-9a-f]{40}(-dirty)?|None", str(manifest.pop("dimos_policy_revision")))
    assert manifest == {
        "schema_version": "1.0",
        **{"task": "words", "revision": "1", "provenance": {}},
        **{"seed": 2, "seed_drawn": False, "groups": 2, "groups_available": 3},
    }
    records = [stored(tmp_path, f"run/cases/{name}/record.json") for name, _, _ in asked]
    assert [(each["ordinal"], each["status"], each["prediction"], each["score"]) for each in records] == [
        (2, "graded", "y1", 1),
        (3, "invalid", None, 0),
        (4, "graded", "y2", 1),
        (5, "graded", "n2", 0),
    ]
    assert (result.status, result.report["pass_rate"], result.report["invalid"]) == ("completed", 0.5, 1)
    assert [row.passed for row in load_run(tmp_path / "run").cases] == [True, False, True, False]


def test_interval_counts_stimuli_and_not_rows(run):
    report = run(Words(*["y y y y", "n n n n"] * 3)).report
    assert tuple(report["ci95"]) == clustered_wilson([(4, 4), (0, 4)] * 3) == pytest.approx(wilson(3, 6))


def test_lost_question_is_a_miss_and_resume_asks_it_alone_under_the_drawn_seed(run, tmp_path):
    adapter = Words(*(f"y{number} y{number}!" for number in range(30)))
    first = run(adapter, groups=2)
    assert (first.status, first.report["pass_rate"], first.report["infrastructure_errors"]) == (
        "failed",
        0.5,
        2,
    )
    assert list(stored(tmp_path, "run/benchmark/native.json").values())[1::2] == ["", ""]
    manifest = stored(tmp_path, "run/manifest.json")
    second = run(adapter, resume=True, groups=2)
    assert (second.status, second.report["pass_rate"], second.cost.cost_usd) == ("completed", 1, 3)
    assert list(Counter((tmp_path / "asked").read_text().split()).values()) == [1, 2, 1, 2]
    assert stored(tmp_path, "run/manifest.json")["questions"] == manifest["questions"]
    assert manifest["seed_drawn"]
    assert run(adapter, "other", groups=1).specification["evaluation"]["config"]["seed"] != manifest["seed"]


def test_retries_keep_the_first_failure_on_record(run, tmp_path):
    assert run(Words("y! y"), retries=1).report["pass_rate"] == 1
    assert stored(tmp_path, "run/cases/q0-0/record.json")["earlier_errors"] == ["It broke."]


def test_run_in_which_nothing_was_answered_has_no_score(run, tmp_path):
    result = run(Words("y! n!"))
    assert (result.status, result.report["pass_rate"]) == ("failed", None)
    assert result.error == "No question was answered, so there is no score. It broke."
    assert not (tmp_path / "run" / "benchmark").exists()


def test_run_does_not_resume_under_another_revision_or_seed(run):
    adapter = Words("y y!")
    run(adapter, seed=1)
    with pytest.raises(Refused, match="seed was 1, and is now 2"):
        run(adapter, resume=True, seed=2)
    adapter.revision = "2"
    with pytest.raises(Refused, match="revision was '1'"):
        run(adapter, resume=True)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"q0-0": (1, "y")}, "just the ids"),
        ({"q0-0": (100, "y"), "q0-1": (0, None)}, "a score from 0 to 1"),
        ({"q0-0": 1, "q0-1": 0}, "a score from 0 to 1"),
        ({"q0-0": (1, "y"), "q0-1": (1, "y")}, "gave credit to q0-1"),
        (None, "words: score() raised SystemExit(0)"),
    ],
)
def test_scores_that_fail_a_cross_check_are_refused_and_the_replies_kept(run, tmp_path, marks, message):
    adapter = Words("y y!")
    adapter.score = lambda replies, folder: marks or sys.exit(0)
    result = run(adapter)
    assert message in result.error
    assert (result.report["pass_rate"], (tmp_path / "run" / "benchmark").exists()) == (None, False)
    del adapter.score
    assert run(adapter, resume=True).report["pass_rate"] == 1
    assert (tmp_path / "asked").read_text().split() == ["y", "y!", "y!"]


def test_prediction_that_json_cannot_hold_is_kept_as_text(run, tmp_path):
    adapter, read = Words("a b c"), [float("nan"), "\ud800", np.int64(3)]
    adapter.score = lambda replies, folder: {f"q0-{n}": (0, each) for n, each in enumerate(read)}
    assert run(adapter).status == "completed"
    kept = [stored(tmp_path, f"run/cases/q0-{n}/record.json")["prediction"] for n in range(3)]
    assert kept == ["nan", r"'\ud800'", 3]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("revision", None, "needs a `name` and a `revision`"),
        ("iter_items", lambda: ["What?"], "must yield one BenchmarkItem or more"),
        ("iter_items", lambda: [BenchmarkItem("a", "What?")] * 2, "2 cases have the id 'a'"),
        ("iter_items", lambda: 1 / 0, "ZeroDivisionError"),
        ("iter_items", lambda: [BenchmarkItem("a", "What?", 0)], "id and group must be text"),
        ("departures", lambda: "a subset", "must return a list"),
        ("departures", lambda: 1 / 0, "ZeroDivisionError"),
        ("private_paths", lambda: "/key", "must return a list"),
        ("to_case", lambda item: EvalCase(item.id, "What?", grade=bool), "no grader"),
    ],
)
def test_broken_adapter_is_refused_before_any_question(run, tmp_path, name, value, message):
    setattr(adapter := Words("y"), name, value)
    with pytest.raises(Refused, match=message):
        run(adapter)
    assert not (tmp_path / "asked").exists()


@pytest.mark.slow
def test_example_in_the_docs_runs_and_its_key_is_unreadable_from_the_sandbox(tmp_path):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "space.md").read_text(), re.DOTALL)[1]
    (adapter := tmp_path / "capitals.py").write_text(source)
    reads = [f"open({str(path)!r}).read()" for path in (adapter, dimos_scorers.graders.grid.__file__)]
    script = cells(tmp_path, *reads, "import dimos_scorers.graders.grid", "# %% [markdown]\n# Lima")
    done = invoke("eval", "run", f"{adapter}:Capitals", *script, "--output", tmp_path / "run")
    assert "1/2 = 50.0%" in done.stdout
    errors = [re.findall(r"\w+Error", text)[-1] for text in tool_outputs(tmp_path / "run", "Peru")]
    assert errors == ["PermissionError", "PermissionError", "ModuleNotFoundError"]


def run_pi(target, provider, output, *flags, expect):
    flags = [
        "--set",
        "tools=none",
        "--set",
        "evaluation.groups=1",
        "--agent.base-url",
        provider.base_url,
        *flags,
    ]
    return invoke(
        "eval", "run", target, "--output", output, *flags, env={"OPENAI_API_KEY": KEY}, expect=expect
    )


@pytest.mark.pi
def test_grid_through_pi_counts_right_wrong_malformed_and_failed_replies(tmp_path):
    replies = {1: message("ANSWER: 1"), 2: message("ANSWER: 3"), 3: message("Perhaps 3."), 4: http_error(400)}
    with Provider(lambda request: replies[solve_grid(request.prompt)]) as provider:
        done = run_pi("grid", provider, tmp_path / "run", expect=1)
        manifest = stored(tmp_path, "run/manifest.json")
        assert f"1 of 50 groups, 4 questions, seed {manifest['seed']} (drawn)" in done.stderr
        assert re.search("1/4 = 25.0%.*invalid answers: 1; infrastructure errors: 1", done.stdout)
        items = list(TEXT.iter_items())
        asked = {items[each["ordinal"]].question for each in manifest["questions"]}
        assert {each.prompt for each in provider.requests} == asked
        assert not any(each.tools for each in provider.requests)
        replies[4] = message("ANSWER: 4")
        run_pi("grid", provider, tmp_path / "run", "--resume", expect=0)
    assert (len(provider.requests), record(tmp_path / "run")["report"]["pass_rate"]) == (5, 0.5)
    assert (tmp_path / "run" / "report.html").is_file()


@pytest.mark.pi
def test_grid_pictures_reach_the_provider_and_a_constant_answer_scores_a_quarter(tmp_path):
    with Provider(lambda request: message("ANSWER: 2")) as provider:
        run_pi("grid-image", provider, tmp_path / "run", expect=0)
    assert [len(each.images) for each in provider.requests] == [1] * 4
    assert record(tmp_path / "run")["report"]["pass_rate"] == 0.25
