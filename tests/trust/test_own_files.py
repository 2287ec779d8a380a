"""What a plugin or a grader makes for itself is no change of code, and fails no run."""

import os
import shutil
import subprocess
import sys

import pytest

import dimos_policy as dp
from tests.support.changing import POLICY, after_first_episode, edit, write_plugin
from tests.support.command import record_of

pytestmark = pytest.mark.slow

SUITE = """
import os, runpy, tempfile
from pathlib import Path
from dimos_policy import Agent, AgentResult, EvalCase, Sim, Usage
HERE = Path(__file__).parent
LINE = runpy.run_path(str(HERE / "line.py"))["BENCHMARK"]

class Four(Agent):
    name = "four"

    def run(self, prompt, tools, limits):
        return AgentResult([], "4", Usage(), "answer")

def by_program(outcome):
    with tempfile.TemporaryDirectory(prefix="judge-", dir=HERE) as folder:
        os.system(f"echo 4 > {folder}/key")
        return outcome.answer == Path(folder, "key").read_text().strip()

def by_late_module(outcome):
    os.environ["JUDGE_KEY"] = "4"
    import late_judge
    return outcome.answer == late_judge.KEY

def by_diary(outcome):
    return "." in (HERE / "diary").read_text()

BY_PROGRAM = [EvalCase("a", "Two and two?", grade=by_program)]
BY_LATE_MODULE = [EvalCase("a", "Two and two?", grade=by_late_module)]
BY_DIARY = [EvalCase(f"s{seed}", "Wait.", Sim(LINE, "a", seed), by_diary) for seed in (0, 1)]
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("DIMOS_POLICY_CACHE", str(tmp_path / ".cache"))


def freeze(folder):
    (folder / "walk.py").write_text(f"from dimos_runtime import Dimos\n{POLICY}")
    return dp.freeze_file("walk.py", "walk", benchmark="line.py:BENCHMARK", task="a")


def replay(output="run", **more):
    return record_of(dp.replay, "walk", output, seeds=(0, 1), workers=1, **more)


def passes(folder, suite):
    (folder / "suite.py").write_text(SUITE)
    run = dp.evaluate(f"suite.py:{suite}", "run", agent="suite.py:Four", workers=1, quiet=True)
    return [row.passed for row in run.cases]


def test_cache_that_a_world_wrote_is_no_drift_and_no_bar_to_resuming_until_another_edits_it(tmp_path):
    cache = "self.goal = float(c.read_text()) if (c := HERE / 'cache').exists() else c.write_text('9.0') * 3"
    write_plugin(tmp_path, build=cache)
    freeze(tmp_path)
    assert replay("later").drift == ()
    os.remove("cache")
    after_first_episode(tmp_path, "mv stride.py stride.old")
    assert replay().status == "failed"
    shutil.move("stride.old", "stride.py")
    assert replay(resume=True).status == "completed"
    edit(tmp_path / "cache")
    assert [line.partition(":")[0] for line in replay("edited").drift] == ["world"]


def test_world_may_read_and_remove_what_its_subprocess_wrote(tmp_path):
    made = "f = HERE / f'scene-{os.getpid()}'; os.system(f'echo 1 > {f}'); f.read_text(); f.unlink()"
    write_plugin(tmp_path, build=made, score=made)
    freeze(tmp_path)
    run = replay()
    assert (run.status, run.drift, run.late_files) == ("completed", (), {})


def test_files_of_one_name_beside_the_benchmark_and_beside_the_world_are_two_files(tmp_path):
    write_plugin(tmp_path, build="(HERE / 'goal.txt').read_text(); (HERE.parent / 'goal.txt').read_text()")
    (tmp_path / "worlds").mkdir()
    (tmp_path / "worlds/goal.txt").write_text("another")
    shutil.move("world.py", "worlds")
    edit(tmp_path / "line.py", "world:Line", "worlds/world.py:Line")
    freeze(tmp_path)
    assert replay().status == "completed"


def test_grader_may_read_and_remove_what_its_subprocess_wrote(tmp_path):
    write_plugin(tmp_path)
    assert passes(tmp_path, "BY_PROGRAM") == [True]


def test_grader_may_read_the_log_of_its_world(tmp_path):
    write_plugin(tmp_path, score="open(HERE / 'diary', 'a').write('.')")
    assert passes(tmp_path, "BY_DIARY") == [True, True]


def test_graders_late_import_waits_for_the_grader(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "unset")
    write_plugin(tmp_path)
    (tmp_path / "late_judge.py").write_text("import os\nKEY = os.environ['JUDGE_KEY']\n")
    assert passes(tmp_path, "BY_LATE_MODULE") == [True]
    del sys.modules["late_judge"]


def test_policy_that_ends_well_is_scored_though_its_recording_takes_much_of_a_small_disk(tmp_path):
    write_plugin(tmp_path, build="self.sense = lambda: {'x': np.random.default_rng(0).random(250_000)}")
    freeze(tmp_path)
    script = 'mkdir disk; mount -t tmpfs -o size=290m tmpfs disk; TMPDIR=$PWD/disk "$0" -m dimos_policy "$@"'
    arguments = ["replay", "walk", "--seeds", "0", "--output", "run"]
    subprocess.run(["unshare", "-Urm", "sh", "-c", script, sys.executable, *arguments], check=False)
    assert [row.status for row in dp.load_run("run").episodes] == ["completed"]
