import shutil

import pytest

from tests.support.command import PLUGINS, cell_outputs, cells, command, record
from tests.support.episodes import body

EVALUATION = """
import pickle
from pydantic import BaseModel
from dimos_policy import Benchmark, EvaluationReport

COUNTED = Benchmark("counted", "counted_world:Counted", ["near"], blueprint="reach_skills:BLUEPRINT")

class Config(BaseModel):
    pass

class Counting:
    name = "counting"
    config_model = Config

    def run(self, config, context):
        def execute(policy, seed):
            return context.runtime.execute(policy, timeout_s=20, benchmark=COUNTED, seed=seed)

        def simulations():
            return (context.spec_dir / "resets").read_text().split().count("7")

        explored = context.runtime.explore(
            evaluation_protocol="One seed counts.",
            task_input="Touch the target.",
            submit_debug_trial=lambda policy, number, folder: execute(policy, 3).trial,
            benchmark=COUNTED,
        )
        execution = execute(explored.policy, 7)
        found = {"success": execution.success, "summary": repr(execution.trial), "unread": simulations()}
        found["ticks"] = [min(execution.trial.snapshots("top")) for _ in range(2)]
        found["copy"] = pickle.loads(pickle.dumps(execution)).trial.run_id
        return EvaluationReport(native_result={**found, "read": simulations()})

EVALUATION = Counting()
"""
WORLD = """
from reach_world import Reach

class Counted(Reach):
    def reset(self, seed):
        with open("resets", "a") as file:
            print(seed, file=file)
        super().reset(seed)
"""


@pytest.mark.slow
def test_execution_is_simulated_once_unless_its_snapshots_are_read(tmp_path):
    for name in ("reach_world.py", "reach_skills.py"):
        shutil.copy(PLUGINS / name, tmp_path)
    (tmp_path / "counting.py").write_text(EVALUATION)
    (tmp_path / "counted_world.py").write_text(WORLD)
    # A success in the first second would be checked against doing nothing, which resets the world again.
    policy = body("for _ in range(25): app.Robot.step([0, 0])", "app.skills.approach()")
    script = cells(tmp_path, f"{policy}trial = submit_policy(policy)", "min(trial.snapshots('top'))")
    command("eval", "run", "counting.py:EVALUATION", "--output", "run", "--workers", 1, *script, cwd=tmp_path)
    found = record(tmp_path / "run")["report"]["native_result"]
    assert (found["success"], found["unread"]) == (True, 1)
    assert (found["ticks"], found["copy"], found["read"]) == ([0, 0], "execution-2", 2)
    assert cell_outputs(tmp_path / "run", "near")[1] == "0"
