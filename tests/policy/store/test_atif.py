import json

import pytest

from dimos_policy.store.atif import trajectory_files
from dimos_policy.store.steps import Image, Step, ToolCall, Usage
from tests.support.harbor import validate_trajectory

MODEL = {"name": "pi", "version": "1.10.0", "model": "gpt-5.6-luna", "thinking_level": "medium"}
FRAME = Image(data=b"frame")
NOW = "2026-01-01T00:00:00+00:00"
USAGE = Usage(prompt_tokens=10, cached_tokens=4, completion_tokens=2, cost_usd=0.25)
CALLS = (
    ToolCall(id="a", name="python_exec", arguments={"code": "look()"}, result=("seen", FRAME)),
    ToolCall(id="b", name="python_exec", arguments={"t": float("inf")}, result=("\ud800",), is_error=True),
)
STEPS = [
    Step(timestamp=NOW, reasoning="Look first.", calls=CALLS, usage=USAGE),
    Step(timestamp=NOW, message="Done.", usage=USAGE),
]


def write(folder, agent=MODEL, steps=STEPS):
    prompt = ["Lift.", FRAME, Image(data=b"<svg/>", media_type="image/svg+xml")]
    files = trajectory_files(
        session_id="s", agent=agent, system="Be brief.", prompt=prompt, steps=steps, stop_reason="answer"
    )
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    validate_trajectory(folder / "trajectory.json")
    return json.loads(files["trajectory.json"], parse_constant=pytest.fail)


def test_results_and_images_sit_on_the_step_that_made_the_call(tmp_path):
    document = write(tmp_path)
    assert document["schema_version"] == "ATIF-v1.7"
    assert [step["source"] for step in document["steps"]] == ["system", "user", "agent", "agent"]
    seen, failed = document["steps"][2]["observation"]["results"]
    assert (tmp_path / seen["content"][1]["source"]["path"]).read_bytes() == b"frame"
    assert (failed["source_call_id"], failed["extra"]) == ("b", {"is_error": True})
    assert document["agent"]["model_name"] == "gpt-5.6-luna"
    assert document["final_metrics"] == {
        "total_prompt_tokens": 20,
        "total_cached_tokens": 8,
        "total_completion_tokens": 4,
        "total_cost_usd": 0.5,
        "total_steps": 4,
    }


def test_a_scripted_agent_is_recorded_as_making_no_model_call(tmp_path):
    document = write(tmp_path, {"name": "script", "version": "1", "scripted": True})
    assert [step["llm_call_count"] for step in document["steps"][2:]] == [0, 0]
    assert "scripted" in document["notes"]


def test_a_run_with_no_step_is_valid_until_its_image_is_lost(tmp_path):
    write(tmp_path, steps=[])
    (image,) = (tmp_path / "images").iterdir()
    image.unlink()
    with pytest.raises(AssertionError, match="Harbor refuses"):
        validate_trajectory(tmp_path / "trajectory.json")
