"""An `Evaluation` written for DimOS's code-policy proposal, with the scripted agent and real DimOS."""

import json
import re
import sys

import pytest

from tests.support.command import cell_outputs, cells, record
from tests.support.real_dimos import DIMOS_PYTHON, PLUGIN, run_offline

pytestmark = pytest.mark.dimos


def submit(body):
    return f"def policy(app: Dimos) -> None:\n    {body}\ntrial = submit_policy(policy)\nprint(trial.read_logs())"


def test_evaluation_that_runs_its_own_dimos_works_after_its_imports_are_changed(tmp_path):
    source = (PLUGIN / "proposal_evaluation.py.txt").read_text()
    moved = re.sub(r"dimos\.benchmark\.evaluation\.\w+", "dimos_policy.evaluations.proposal", source)
    (tmp_path / "count_up.py").write_text(moved)
    config = {"server": [str(DIMOS_PYTHON), str(PLUGIN / "sampler_server.py")], "goal": 7}
    spec = {"schema_version": "1.0", "evaluation": {"name": "count_up.py:EVALUATION", "config": config}}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    agent = cells(
        tmp_path,
        "import time\n" + submit("time.sleep(8); app.skills.add(7)"),
        submit("app.stop()"),
        submit("app.skills.add(int(app.peek_stream('beacon', 2).z) + 4)"),
    )

    done = run_offline(
        tmp_path, sys.executable, "-m", "dimos_policy", "eval", "run", "spec.json", "--output", "run", *agent
    )

    result = record(tmp_path / "run")
    trials = [["timed_out", False], ["policy_error", False], ["completed", True]]
    assert result["status"] == "completed"
    assert result["report"]["native_result"] == {"kind": "inline", "value": {"gain": 7, "trials": trials}}
    assert "Passed: True" in done.stdout
    assert "Exploring count-up" in done.stderr
    assert "gained 7" in cell_outputs(tmp_path / "run", "exploration")[-1]
    assert "app.skills.add(" in (tmp_path / "run" / "kept.py").read_text()
