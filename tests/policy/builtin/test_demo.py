import json
import shlex

import pytest

from tests.support.command import ONE_WORKER, cell_outputs, command, invoke, record, rows
from tests.support.harbor import validate_trajectory

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    bare = {"PATH": "/nowhere", "OPENAI_API_KEY": None, "DIMOS_POLICY_CACHE": str(folder / "no-cache")}
    return folder, command("demo", cwd=folder, env=bare)


def test_demo_fails_looks_succeeds_and_is_scored_with_no_key_and_no_node(demo):
    folder, done = demo
    run = folder / "runs/demo"
    assert [(row["seed"], row["status"], row["success"]) for row in rows(run, "debug")] == [
        (1000, "completed", False),
        (1001, "completed", True),
    ]
    assert [row["seed"] for row in rows(run, "heldout")] == list(range(50))
    assert record(run)["score"]["success_rate"] >= 0.9
    assert "The fingers closed to 0 mm" in cell_outputs(run, "lift")[1]
    assert "scripted: no model was called" in done.stdout
    assert "95% interval" in done.stdout
    assert record(run)["agent"]["scripted"] is True
    validate_trajectory(run / "tasks/lift/0/trajectory.json")


def test_run_holds_no_path_of_this_machine(demo):
    folder, _ = demo
    texts = [
        path
        for path in (folder / "runs/demo").rglob("*")
        if path.suffix in (".json", ".jsonl", ".py", ".html")
    ]
    assert [path.name for path in texts if str(folder) in path.read_text()] == []


def test_printed_command_replays_the_run(demo):
    folder, done = demo
    printed = next(line for line in done.stdout.splitlines() if line.startswith("Replay:"))
    arguments = shlex.split(printed)[2:]
    assert arguments[arguments.index("--seeds") + 1] == "100-199"
    arguments[arguments.index("--seeds") + 1] = "100-101"
    replayed = json.loads(invoke(*arguments, *ONE_WORKER, "--json", cwd=folder).stdout)
    assert (replayed["kind"], replayed["score"]["episodes"], replayed["drift"]) == ("replay", 2, [])
