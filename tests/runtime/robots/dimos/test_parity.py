"""One policy body through real `Dimos.connect()`, and frozen, in our sandbox."""

import json

import pytest

from tests.support.command import ONE_WORKER, invoke, rows
from tests.support.real_dimos import DIMOS_PYTHON, PLUGIN, benchmark, run_offline

pytestmark = pytest.mark.dimos


def outcomes(lines):
    return dict(json.loads(line[4:]) for line in lines if line.startswith("USE "))


def test_policy_gets_the_same_values_and_error_types_from_real_dimos_and_from_us(tmp_path):
    theirs = outcomes(
        run_offline(tmp_path, DIMOS_PYTHON, PLUGIN / "sampler_server.py", "policy").stdout.splitlines()
    )
    artifact, run = tmp_path / "artifact", tmp_path / "run"
    target = ["--benchmark", benchmark("SAMPLER"), "--task", "near"]
    invoke("freeze", PLUGIN / "sampler_policy.py", *target, "--output", artifact)
    invoke("replay", artifact, "--seeds", "0", *ONE_WORKER, "--output", run)
    assert [(row["status"], row["error"]) for row in rows(run)] == [("completed", None)]
    (log,) = run.rglob("log.jsonl")
    ours = outcomes(json.loads(line).get("event", "") for line in log.read_text().splitlines())

    assert ours == theirs
    assert theirs["skill"] == [2, 8, 9]
    assert theirs["image arrives as"] == "dimos.msgs.sensor_msgs.Image"
    raised = {name: each["raised"] for name, each in theirs.items() if isinstance(each, dict)}
    assert raised == {
        **dict.fromkeys(["missing argument", "unknown keyword"], "TypeError"),
        **dict.fromkeys(["wrong enum", "raises value", "describe add", "describe Wheel"], "ValueError"),
        **dict.fromkeys(["ambiguous class", "ambiguous attribute"], "ValueError"),
        **dict.fromkeys(["raises key", "get unknown", "rpcs of unknown", "streams of unknown"], "KeyError"),
        **dict.fromkeys(["describe Sampler.fly", "describe Nobody.add", "describe nothing"], "KeyError"),
        **dict.fromkeys(["unknown module", "unknown skill", "rpc is no skill"], "AttributeError"),
        **dict.fromkeys(["ambiguous skill", "unoffered"], "AttributeError"),
        "raises timeout": "TimeoutError",
        "raises own": "RemoteError",
        "peek unknown": "LookupError",
    }
