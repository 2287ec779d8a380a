"""Every agent on every environment that it can use. The provider is scripted; all else is real."""

import json
import re

import PIL.Image
import pytest

from dimos_policy import Refused
from dimos_policy.agents.agent import Tool, ToolResult
from dimos_policy.agents.mcp.server import serve_tools
from tests.support.cases import KEY, LATE_SECRET, evaluate, tool_outputs, trajectory, write_suite
from tests.support.harbor import validate_trajectory
from tests.support.provider import Provider, hang, http_error, message, tool_call

pytestmark = pytest.mark.pi

TEXT_ONLY = "groq/openai/gpt-oss-20b"

SUITE = """
from dimos_runtime import Module, skill
SUITE = [
    EvalCase("none", "Q-none", None, exact("ok")),
    EvalCase("dataset", "Q-dataset", Dataset("tour.db", progress=0.5), exact("ok")),
    EvalCase("image", "Q-image", ImageFile("the-answer-is-red.png"), exact("ok")),
    EvalCase("sim", "Q-sim", Sim(REACH, "near", 3), lambda outcome: outcome.success),
]
"""
MODULES = """
from dimos_runtime import Module, skill

class Odometer(Module):
    def __init__(self, memory):
        self.memory = memory

    @skill
    def farthest(self, stream: str) -> float:
        '''The greatest x so far.'''
        return max(each.pose.x for each in self.memory.stream(stream))
"""


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    PIL.Image.new("RGB", (6, 4), "red").save(tmp_path / "the-answer-is-red.png")
    return write_suite(tmp_path, SUITE)


def run(suite, agent, replies, **settings):
    """`replies` are by case, and are followed by "ok". Gives the rows, the run, and each case's first request."""
    asked = {case: [] for case in replies}

    def script(request):
        case = re.search(r"Q-(\w+)", request.prompt)[1]
        asked[case].append(request)
        return [*replies[case], message("ok")][len(asked[case]) - 1]

    output = suite.parent / "out"
    with Provider(script) as provider:
        record, rows = evaluate(
            suite, output, agent, {"tasks": list(replies)}, base_url=provider.base_url, **settings
        )
    assert record.error is None
    for case, requests in asked.items():
        validate_trajectory(output / "cases" / case / "trajectory.json")
        kept = [
            json.loads(line) for line in (output / "cases" / case / "provider.jsonl").read_text().splitlines()
        ]
        assert [json.loads(each["request"]) for each in kept] == [request.body for request in requests]
        assert len({each["response"] for each in kept}) == len(requests)
    assert not [path for path in output.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    return rows, output, {case: requests[0] for case, requests in asked.items()}


def bash(command, **arguments):
    return tool_call("bash", command=command, **arguments)


def test_blind_sees_the_question_alone_and_raw_traffic_is_kept_less_the_key(suite):
    replies = {"none": [http_error(500)], "dataset": [], "image": [], "sim": []}
    rows, output, first = run(suite, "blind", replies, retry_delay_s=0)
    assert {case: row.passed for case, row in rows.items()} == dict.fromkeys(replies, True) | {"sim": False}
    assert [(each.prompt, each.images, each.tools) for each in first.values()] == [
        (f"Q-{c}", [], {}) for c in replies
    ]
    failed, answered = map(json.loads, (output / "cases/none/provider.jsonl").read_text().splitlines())
    assert (failed["status"], answered["status"]) == (500, 200)
    assert "the key [redacted] failed" in failed["response"]
    assert "event: response.completed" in answered["response"]
    assert (rows["image"].prompt_tokens, rows["image"].completion_tokens) == (1000, 100)
    assert rows["image"].cost_usd > 0


def test_question_answer_puts_the_data_up_to_the_cutoff_in_one_prompt(suite):
    rows, _, first = run(suite, "question_answer", {"none": [], "dataset": [], "image": []}, max_images=2)
    assert [row.passed for row in rows.values()] == [True] * 3
    text = first["dataset"].prompt
    assert "Stream odom: 6 of 6 observations." in text
    assert re.findall(r": x=(\d+)\.000", text) == list("012345")
    assert "Stream lidar: 2 of 6 observations." in text
    assert "occupancy grid of 0.10 by 0.10 m" in text
    assert LATE_SECRET not in text
    assert [len(first[case].images) for case in ("none", "dataset", "image")] == [0, 2 + 2 + 1, 1]


def test_question_answer_takes_the_users_encoder(suite):
    (suite.parent / "terse.py").write_text(
        "def encode(message):\n    return [f'<{type(message).__name__}>']\n"
    )
    _, output, first = run(
        suite, "question_answer", {"dataset": []}, encode=f"{suite.parent}/terse.py:encode"
    )
    assert (first["dataset"].prompt.count("<PointCloud2>"), first["dataset"].images) == (6, [])
    assert json.loads((output / "run.json").read_text())["agent"]["encode"].endswith("terse.py:encode")


def test_pi_works_in_a_sandboxed_shell(suite):
    guide = suite.parent / "counting"
    guide.mkdir()
    (guide / "SKILL.md").write_text("---\nname: counting\ndescription: How to count.\n---\nUse fingers.\n")
    read = (
        "python -c 'import os; from dimos_runtime.memory.runtime_map import MappedMemory as M; "
        'print(M(os.environ["MEMORY"]).streams.global_map.last().data.points()[:, 0].max().round(3))\''
    )
    replies = {
        "none": [
            bash("echo kept > note; env") + bash("cat note $DOCUMENTS/counting/SKILL.md | sort | tail -n 2")
        ],
        "dataset": [bash(read) + bash(f"cat {suite.parent}/tour.db {suite}; echo >> $MEMORY")],
        "image": [bash("python -c 'import os, PIL.Image as I; print(I.open(os.environ[\"IMAGE\"]).size)'")],
        "sim": [bash("skill approach ticks=2; skill Camera.capture camera=top") + bash("skill approach")],
    }
    rows, output, first = run(suite, "pi", replies, system_prompt="Be brief.", skills=str(guide))
    assert [row.passed for row in rows.values()] == [True] * 4
    assert [list(each.tools) for each in first.values()] == [["bash"]] * 4
    assert first["none"].system.startswith("Be brief.")
    assert "$DOCUMENTS/counting/SKILL.md: How to count." in first["none"].system
    variables, files = tool_outputs(output, "none")
    assert "KEY" not in variables
    assert files == "kept\nname: counting"
    farthest, denied = tool_outputs(output, "dataset")
    assert (farthest, denied.count("Permission denied")) == ("5.025", 3)
    assert tool_outputs(output, "image") == ["(6, 4)"]
    assert "red" not in json.dumps(trajectory(output, "image")["steps"])
    moved, over = tool_outputs(output, "sim")
    assert json.loads(moved.splitlines()[0])["ticks"] == 2
    assert "The episode is over." in over
    assert len(list((output / "cases/sim/images").iterdir())) == 1


def test_pi_with_python_exec_drives_a_sim(suite):
    code = "print(app.skills.approach(2).ticks, app.memory.streams.readings.count()); app.skills.approach()"
    rows, output, _ = run(suite, "pi", {"sim": [tool_call("python_exec", code=code)]}, tools="python_exec")
    assert rows["sim"].passed
    assert tool_outputs(output, "sim")[0].startswith("2 3\n")


def test_mcp_client_drives_a_sim_through_its_skills(suite):
    calls = [tool_call("approach", ticks=-1), tool_call("approach", ticks=50)]
    rows, output, first = run(suite, "mcp_client", {"sim": calls})
    assert rows["sim"].passed
    assert [name in first["sim"].tools for name in ("approach", "unoffered", "step")] == [True, False, False]
    assert first["sim"].tools["think"]["parameters"]["properties"] == {"rounds": {"type": "integer"}}
    assert tool_outputs(output, "sim")[0] == "ValueError: ticks must not be negative"


def test_mcp_client_starts_modules_over_a_dataset(suite):
    (suite.parent / "odometer.py").write_text(MODULES)
    modules = f"{suite.parent}/odometer.py:Odometer"
    _, output, _ = run(
        suite, "mcp_client", {"dataset": [tool_call("farthest", stream="odom")]}, modules=modules
    )
    assert tool_outputs(output, "dataset") == ["5.0"]


def test_mcp_client_uses_a_server_at_a_url_and_reports_one_that_is_gone(suite):
    tool = Tool("twice", "Doubles.", {"type": "object"}, lambda given: ToolResult([str(2 * given["n"])]))
    with serve_tools([tool]) as url:
        replies = {"none": [tool_call("twice", n=4)], "dataset": [tool_call("twice", n=5)]}
        _, output, _ = run(suite, "mcp_client", replies, url=url)
    assert [tool_outputs(output, case) for case in replies] == [["8"], ["10"]]
    with Provider([]) as unused:
        _, rows = evaluate(
            suite, suite.parent / "gone", "mcp_client", {"limit": 1}, url=url, base_url=unused.base_url
        )
    assert (rows["none"].status, unused.requests) == ("infrastructure_error", [])
    assert "The MCP server at 127.0.0.1" in rows["none"].error


def test_timed_out_pi_keeps_its_steps_and_its_unanswered_request(suite):
    rows, output, _ = run(suite, "pi", {"none": [bash("echo one"), hang()]}, timeout_s=20)
    assert (rows["none"].stop_reason, rows["none"].status, rows["none"].turns) == ("timeout", "invalid", 1)
    assert tool_outputs(output, "none") == ["one"]


@pytest.mark.parametrize(
    ("agent", "case", "settings", "words"),
    [
        ("question_answer", "sim", {}, "cannot drive a robot"),
        ("question_answer", "none", {"encode": "absent_module:encode"}, "encode: absent_module:encode"),
        ("mcp_client", "image", {}, "an image has no skills"),
        ("mcp_client", "dataset", {}, "it would have no tools"),
        ("mcp_client", "none", {"modules": "a:B"}, "it would have no tools"),
        ("mcp_client", "sim", {"modules": "a:B"}, "Drop modules and url"),
        ("mcp_client", "dataset", {"modules": "a:B", "url": "http://127.0.0.1:1/mcp"}, "never both"),
        ("mcp_client", "dataset", {"modules": "absent_module:B"}, "No module named 'absent_module'"),
        ("question_answer", "image", {"model": TEXT_ONLY, "api_key_env": "OPENAI_API_KEY"}, "cannot see"),
        ("question_answer", "dataset", {"model": TEXT_ONLY, "api_key_env": "OPENAI_API_KEY"}, "cannot see"),
        ("pi", "image", {"model": TEXT_ONLY, "api_key_env": "OPENAI_API_KEY"}, "cannot see"),
        ("pi", "dataset", {"tools": "none"}, "cannot reach it"),
        ("pi", "none", {"skills": "absent.md"}, "absent.md"),
    ],
)
def test_agent_that_cannot_use_an_environment_is_refused_before_the_run(suite, agent, case, settings, words):
    with Provider([]) as provider, pytest.raises(Refused, match=re.escape(words)):
        evaluate(suite, suite.parent / "out", agent, {"tasks": case}, base_url=provider.base_url, **settings)
    assert not list(suite.parent.glob("out*"))
