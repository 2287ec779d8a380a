"""Whole runs through real Pi, against a scripted provider that misbehaves."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import dimos_policy as dp
from dimos_policy.agents.pi import Pi
from dimos_policy.agents.script import Script
from dimos_policy.evaluations.runner.settings import RunSettings
from dimos_policy.explore.session import SessionLog
from dimos_policy.store.run_directory import RunDirectory
from tests.support.cases import write_suite
from tests.support.command import GOOD_POLICY, REACH, cell_outputs
from tests.support.pi import KEY
from tests.support.provider import (
    Provider,
    filtered,
    http_error,
    message,
    out_of_tokens,
    python_exec,
    refusal,
)

SUBMIT = python_exec(f"{GOOD_POLICY}submit_policy(policy)")


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def evaluate(target, output, provider, settings=(), **arguments):
    settings = {"base_url": provider.base_url, "retry_delay_s": 0} | dict(settings)
    return dp.evaluate(target, output, agent_settings=settings, **arguments)


def questions(folder, count):
    cases = f"[EvalCase(f'q{{n}}', f'Question {{n}}', grade=exact(4)) for n in range({count})]"
    return write_suite(folder, f"SUITE = {cases}")


def rate_limited(requests, seconds, reply):
    """A server that allows that many requests in each period, and says when the next begins."""
    lock, used = threading.Lock(), {}

    def serve(request):
        period, elapsed = divmod(request.at, seconds)
        with lock:
            used[period] = used.get(period, 0) + 1
            if used[period] > requests:
                return http_error(429, headers={"Retry-After": str(math.ceil(seconds - elapsed))})
        return reply(request)

    return serve


@pytest.mark.pi
@pytest.mark.parametrize("count", [4, pytest.param(8, marks=pytest.mark.release)])
def test_explorations_share_a_rate_limit_and_all_score(tmp_path, capsys, count):
    server = rate_limited(count // 4, 2, lambda request: message("Done.") if request.tool_outputs else SUBMIT)
    with Provider(server) as provider:
        how = {"repeats": count, "parallel_agents": count, "workers": count // 4}
        run = evaluate(REACH, tmp_path / "run", provider, tasks="near", seeds=0, **how)
    assert (run.score.successes, run.score.episodes) == (count, count)
    assert [(each.stop_reason, each.turns) for each in run.record.explorations] == [("answer", 2)] * count
    assert (
        capsys.readouterr().err.count("): the provider is limiting requests")
        == len(provider.requests) - 2 * count
        > 0
    )


@pytest.mark.pi
def test_waiting_does_not_use_up_the_time_of_an_exploration_or_a_case(tmp_path):
    def longer_than_the_limit(target, output, work, settings=(), **arguments):
        with Provider([http_error(429, headers={"Retry-After": "16"}), work, message("4")]) as provider:
            run = evaluate(
                target, tmp_path / output, provider, {"timeout_s": 15, **dict(settings)}, **arguments
            )
        return run, provider.requests[-1].tool_outputs[0]

    with ThreadPoolExecutor() as threads:
        cell, tools = python_exec("import time; time.sleep(0.3); 2 + 2"), {"tools": "python_exec"}
        suite = threads.submit(longer_than_the_limit, questions(tmp_path, 1), "suite", cell, tools)
        policy, told = longer_than_the_limit(REACH, "policy", SUBMIT, tasks="near", seeds=0)
    (exploration,), (run, result) = policy.record.explorations, suite.result()
    assert (exploration.stop_reason, policy.score.successes, "succeeded" in told) == ("answer", 1, True)
    assert (run.cases[0].stop_reason, run.cases[0].passed, result.strip()) == ("answer", True, "4")
    assert max(exploration.duration_seconds, run.cases[0].duration_seconds) < 15


@pytest.mark.pi
def test_a_policy_that_was_accepted_is_scored_whatever_the_model_does_next(tmp_path):
    with Provider(lambda request: filtered(message("So")) if request.index else SUBMIT) as provider:
        run = evaluate(REACH, tmp_path / "run", provider, tasks="near", seeds="0-1", workers=1)
    (exploration,) = run.record.explorations
    assert (exploration.stop_reason, exploration.error, exploration.turns) == ("refusal", None, 5)
    assert (run.record.status, run.score.successes) == ("completed", 2)
    assert "succeeded" in cell_outputs(run.path)[0]


@pytest.mark.pi
def test_in_a_suite_a_lapse_is_a_miss_and_only_the_final_answer_is_graded(tmp_path):
    aside = message("I will look at the 3 frames first.", phase="commentary")
    replies = [refusal("4"), out_of_tokens(message("4")), aside + message("4", phase="final_answer")]
    with Provider(lambda request: replies[int(request.prompt[-1])]) as provider:
        run = evaluate(questions(tmp_path, 3), tmp_path / "run", provider, agent="blind")
    assert [(row.status, row.stop_reason, row.answer, row.passed) for row in run.cases] == [
        ("invalid", "refusal", "", False),
        ("invalid", "output_limit", "", False),
        ("graded", "answer", "4", True),
    ]
    assert (run.record.status, len(provider.requests)) == ("completed", 3)


@pytest.mark.pi
@pytest.mark.parametrize(
    ("failure", "advice"),
    [(http_error(401), "Check the key"), (http_error(429, code="insufficient_quota"), "The quota")],
    ids=["key", "quota"],
)
def test_a_wrong_key_or_a_spent_quota_stops_a_suite_at_once_and_it_resumes(tmp_path, failure, advice):
    suite, broken = questions(tmp_path, 3), [True]
    how = {"agent": "blind", "workers": 1, "config": {"retries": 2}}
    with Provider(lambda request: failure if broken and request.index else message("4")) as provider:
        with pytest.raises(dp.InfrastructureError, match=f"(?s)with 1 of its cases not started.*{advice}"):
            evaluate(suite, tmp_path / "run", provider, **how)
        assert (len(provider.requests), dp.load_run(tmp_path / "run").record.report["pass_rate"]) == (2, None)
        broken.clear()
        run = evaluate(suite, tmp_path / "run", provider, **how, resume=True)
    assert (len(provider.requests), run.record.report["pass_rate"]) == (4, 1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 4), ({"workers": 64}, 4), ({"workers": 1}, 1), ({"workers": 1, "parallel_agents": 9}, 9)],
)
def test_explorations_at_once_do_not_follow_the_cores(settings, expected):
    assert RunSettings(**settings).agents_at_once(Pi()) == expected


def test_recording_a_turn_does_not_read_the_earlier_ones_again(tmp_path):
    (tmp_path / "cells.py").write_text("# %%\npass\n" * 200)
    tool = dp.Tool("python_exec", "", {}, lambda _: dp.ToolResult(["x" * 50_000]))
    run = RunDirectory(tmp_path / "run")
    log, before = SessionLog(run, "task#0#", "task"), psutil.Process().io_counters().read_chars
    log.run(Script(cells=tmp_path / "cells.py"), dp.Prompt("", []), [tool], dp.Limits(600, 200, 1))
    steps = log.steps
    read = psutil.Process().io_counters().read_chars - before
    log.close()
    run.close()
    assert len(steps) == 200
    assert read < 2 * (run.path / "task/steps.jsonl").stat().st_size
