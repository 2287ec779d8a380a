"""Real Pi against a scripted provider on loopback."""

import base64
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from dimos_policy.agents.agent import Prompt, ToolResult
from dimos_policy.agents.pi import Pi
from dimos_policy.errors import Refused
from dimos_policy.store.steps import Usage
from tests.support.pi import KEY, png, run, tool
from tests.support.provider import (
    Provider,
    cut_stream,
    hang,
    http_error,
    message,
    python_exec,
    reasoning,
    tool_call,
)

pytestmark = pytest.mark.pi


def pis(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        try:
            if "DIMOS_POLICY_BRIDGE_FD" in child.environ() or Path(child.exe()).name == "node":
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.fixture(autouse=True)
def key_and_nothing_left(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)
    assert not list(tmp_path.glob("dimos-pi-*"))


def test_a_conversation_with_two_tools_and_images():
    red, blue, events = png("red"), png("blue"), []
    look = tool(lambda arguments: events.append("tool") or ToolResult(["dark", blue], True), "look")
    first = reasoning("Look first.") + python_exec("é\u2028") + tool_call("look", code="")
    result, requests = run(
        [first.using(prompt=1000, cached=400, completion=50), message("Done.")],
        [tool(), look],
        Prompt("Be brief.", ["/before", red, "after"]),
        on_usage=events.append,
        on_step=events.append,
    )
    step, last = result.trajectory
    assert (result.stop_reason, result.answer, result.error) == ("answer", "Done.", None)
    assert events == [step.usage, "tool", step, last.usage, last]
    assert [(call.result, call.is_error) for call in step.calls] == [
        (("ran é\u2028",), False),
        (("dark", blue), True),
    ]
    assert step.reasoning == "Look first."
    assert (step.usage.prompt_tokens, step.usage.cached_tokens) == (1000, 400)
    assert step.usage.cost_usd == pytest.approx((600 * 0.2 + 400 * 0.02 + 50 * 1.2) / 1e6)
    assert result.usage == Usage.total([step.usage, last.usage])
    seen = requests[1]
    assert (seen.body["model"], seen.body["reasoning"]["effort"], seen.key) == ("gpt-5.6-luna", "medium", KEY)
    assert (seen.system, list(seen.tools)) == ("Be brief.", ["python_exec", "look"])
    (user,) = (item for item in seen.body["input"] if item.get("role") == "user")
    assert [part.get("text") for part in user["content"]] == ["/before", None, "after"]
    assert [base64.b64decode(url.partition(",")[2]) for url in seen.images] == [red.data, blue.data]
    assert list(result.files) == ["pi-transcript.jsonl"]
    transcript = result.files["pi-transcript.jsonl"]
    assert json.loads(transcript.splitlines()[-1])["message"]["content"][0]["text"] == "Done."
    assert b"dimos-pi-" not in transcript


def test_with_no_tools_and_no_system_prompt_pi_adds_none_of_its_own():
    script = [tool_call("bash", command="true"), message("4")]
    result, requests = run(script, [], Prompt("", ["2 + 2?"]))
    assert (requests[0].tools, requests[0].system, requests[0].prompt) == ({}, "", "2 + 2?")
    assert result.trajectory[0].calls[0].result == ("Tool bash not found",)
    assert result.answer == "4"


def test_the_last_turns_calls_run_and_no_further_request_is_made():
    script = [tool_call("python_exec", wrong=1) + python_exec("a"), python_exec("b"), message("never")]
    result, requests = run(script, max_turns=2)
    refused, first, last = (call for step in result.trajectory for call in step.calls)
    assert (result.stop_reason, len(requests)) == ("max_turns", 2)
    assert refused.is_error
    assert "code" in refused.result[0]
    assert (first.result, last.result) == (("ran a",), ("ran b",))


@pytest.mark.parametrize("model", ["my-model", "gpt-5.6-luna"])
def test_given_prices_drive_the_spend_limit(model):
    settings = {"model": model, "input_usd_per_mtok": 1000, "output_usd_per_mtok": 5000}
    result, requests = run(lambda request: python_exec("a"), settings=settings, max_cost_usd=2)
    assert (result.stop_reason, result.usage.cost_usd) == ("max_cost", pytest.approx(3))
    assert [request.body["model"] for request in requests] == [model, model]
    assert result.trajectory[-1].calls[0].result == ("ran a",)


def test_a_provider_that_reports_no_usage_is_named(caplog):
    run([message("Free?").using()])
    assert "max_cost_usd cannot limit this run" in caplog.text


def test_a_provider_that_hangs_meets_the_time_limit():
    result, _ = run([hang()], timeout_s=1.5)
    assert (result.stop_reason, result.trajectory) == ("timeout", [])


def test_cancel_ends_a_run_on_another_thread():
    cancel = threading.Event()
    with ThreadPoolExecutor() as pool:
        script = [python_exec("a"), lambda request: cancel.set() or hang()]
        result, _ = pool.submit(run, script, cancel=cancel).result()
    assert (result.stop_reason, len(result.trajectory)) == ("cancelled", 1)


@pytest.mark.parametrize(
    ("failure", "attempts", "cause"),
    [
        (http_error(401), 1, "Check the key in OPENAI_API_KEY"),
        (http_error(429), 101, "429"),
        (http_error(500), 13, "500"),
        (cut_stream(python_exec("never")), 13, "The provider failed"),
    ],
    ids=["401", "429", "500", "cut"],
)
def test_a_provider_failure_is_an_error_that_keeps_finished_steps(failure, attempts, cause):
    result, requests = run(lambda request: failure if request.index else python_exec("a"))
    assert (result.stop_reason, len(requests)) == ("error", 1 + attempts)
    assert cause in result.error
    assert [call.result for step in result.trajectory for call in step.calls] == [("ran a",)]
    assert KEY not in repr(result)


def test_a_failure_that_a_retry_mends_costs_no_turn():
    result, _ = run([http_error(429), cut_stream(), message("Done.")], max_turns=1)
    assert (result.stop_reason, len(result.trajectory)) == ("answer", 1)


def test_another_provider_gets_its_own_key_and_protocol(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "short")
    result, (request,) = run([http_error(401)], settings={"model": "anthropic/claude-haiku-4-5"})
    assert (request.key, request.body["model"]) == ("short", "claude-haiku-4-5")
    assert "/messages" in request.path
    assert "the key [redacted] failed" in result.error
    assert b"short" not in result.files["pi-transcript.jsonl"]


def test_the_key_is_in_pis_environment_and_nowhere_else(monkeypatch, tmp_path):
    monkeypatch.setenv("OTHER_SECRET", "hidden")
    monkeypatch.setenv("NODE_USE_SYSTEM_CA", "0")
    seen = {}

    def inspect(arguments):
        (pi,) = pis()
        files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        seen.update(environment=pi.environ(), command=pi.cmdline(), files=files, code=arguments["code"])
        return ToolResult([f"found {KEY}"])

    script = [http_error(500), reasoning(KEY) + python_exec(KEY), message(KEY)]
    result, _ = run(script, [tool(inspect)])
    assert (seen["code"], result.answer) == ("[redacted]", "[redacted]")
    assert b"the key [redacted] failed" in seen["files"]
    assert KEY not in repr((result, seen["command"], seen["files"]))
    assert KEY in seen["environment"].values()
    assert "NODE_USE_SYSTEM_CA" in seen["environment"]
    assert "OTHER_SECRET" not in seen["environment"]


def test_pi_killed_during_a_call_is_an_error_that_keeps_the_result():
    result, _ = run([python_exec("a")], [tool(lambda arguments: pis()[0].kill() or ToolResult(["kept"]))])
    assert (result.stop_reason, result.error) == ("error", "Pi was killed by signal 9 before it finished.")
    assert result.trajectory[0].calls[0].result == ("kept",)


def test_an_interrupt_in_a_tool_is_raised_with_pi_gone_and_the_step_told():
    def interrupted(arguments):
        raise KeyboardInterrupt

    told = []
    with pytest.raises(KeyboardInterrupt):
        run([python_exec("a")], [tool(interrupted)], on_step=told.append)
    assert pis() == []
    assert [(call.arguments, call.is_error) for call in told[0].calls] == [({"code": "a"}, True)]


HOST = """
import sys
from dimos_policy.agents.agent import Limits, Prompt
from dimos_policy.agents.pi import Pi
Pi(base_url=sys.argv[1]).run(Prompt("", ["Wait."]), [], Limits(60, 1, 1))
"""


@pytest.mark.parametrize("moment", ["starting", "waiting"])
def test_pi_does_not_outlive_a_killed_host(tmp_path, moment):
    with Provider([hang()]) as provider:
        command = [sys.executable, "-c", HOST, provider.base_url]
        with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as host:
            while not (list(tmp_path.glob("*/stderr.log")) and (found := pis(host.pid))):
                assert host.poll() is None
                time.sleep(0.01)
            assert moment == "starting" or provider.asked.wait(60)
            host.kill()
        (pi,) = found
        deadline = time.monotonic() + 20
        try:
            while pi.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.02)
        except psutil.NoSuchProcess:
            pass


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_key_env": "UNSET_KEY"}, "UNSET_KEY is not set"),
        ({"api_key_env": KEY}, "Never give the key itself"),
        ({"thinking_level": "hihg"}, "Did you mean 'high'"),
        ({"model": "gpt-4o"}, "one of: off"),
        ({"model": "gpt-5.6-lunar"}, "no price .* Did you mean 'openai/gpt-5.6-luna'"),
        ({"model": "opneai/gpt-5"}, "Did you mean 'openai'"),
        ({"model": ""}, "not a model's name"),
        ({"input_usd_per_mtok": 1}, "Set both"),
        ({"cached_usd_per_mtok": 1}, "Set both"),
        ({"api": "completions"}, "Did you mean 'openai-completions'"),
        ({"base_url": "localhost:8000"}, "not an http or https URL"),
        ({"base_url": "http://localhost:port"}, "not an http or https URL"),
        ({"base_url": f"http://me:{KEY}@localhost"}, "no user, password or query"),
    ],
)
def test_check_refuses_a_bad_setting_without_repeating_a_key(settings, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        Pi(**settings).check()
    assert KEY not in str(refusal.value)


def test_check_names_the_missing_key_and_the_missing_installation_together(monkeypatch, tmp_path):
    monkeypatch.setenv("DIMOS_POLICY_CACHE", str(tmp_path))
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(Refused, match=r"(?s)OPENAI_API_KEY is not set.*dimos-policy setup pi"):
        Pi().check()


def test_the_record_names_the_version_and_the_keys_variable():
    agent = Pi(model="google/gemini")
    assert agent.secret_names() == ("GEMINI_API_KEY",)
    assert agent.describe().items() >= {"version": "1.10.0", "api_key_env": "GEMINI_API_KEY"}.items()
