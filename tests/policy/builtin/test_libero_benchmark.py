"""LIBERO through the whole runner, with the sandbox and the recording."""

import io
import json
import subprocess

import numpy as np
import pytest

from dimos_policy.builtin.libero import BENCHMARK
from dimos_policy.episode.run import run_episode
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.survey import survey
from dimos_policy.evaluations.policies.benchmark import make_task, select_tasks
from dimos_policy.freeze.seal import seal
from dimos_policy.jobs.template_cache import release_templates
from dimos_policy.store.artifact import Origin
from tests.support import libero_python
from tests.support.command import ONE_WORKER, invoke, rows
from tests.support.libero_python import OWN_TASK, ROOT

EXAMPLE = ROOT / "examples/libero_soup.py"

# It presses into the scene while turning and gripping, so contacts and torque limits take part.
RUMMAGE = """
import numpy as np
from dimos_runtime import Dimos

def policy(app: Dimos) -> None:
    for tick, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (8, 7)).repeat(5, axis=0)):
        if tick == 20:
            app.Camera.capture("agentview")
        app.Robot.step(action * [1, 1, 1, 0.3, 0.3, 1, 1] + [0.4, 0, -1, 0, 0, 0, 0])
"""


@pytest.fixture(scope="module", autouse=True)
def _release_templates():
    yield
    release_templates()


def freeze(folder, task, *settings, **options):
    (folder / "policy.py").write_text(RUMMAGE)
    where = ("--benchmark", "libero", "--task", task, "--output", folder / "artifact")
    return invoke("freeze", folder / "policy.py", *where, *settings, **options)


@pytest.mark.libero
@pytest.mark.parametrize(
    "task",
    [
        "libero_object/0",
        *(
            pytest.param(task, marks=pytest.mark.release)
            for task in ("libero_goal/7", "libero_spatial/4", "libero_10/3", "libero_90/0")
        ),
    ],
)
def test_our_action_log_gives_stock_libero_the_same_state_and_success(task, tmp_path):
    solves = task == "libero_object/0"
    source = EXAMPLE.read_text() if solves else RUMMAGE
    # The functions behind `freeze` and `replay`, so that the world is built once.
    stage = make_task(BENCHMARK, task, {}, None)
    sandbox = Sandbox(private=stage.private)
    origin = Origin(benchmark="libero", target="libero", task=task, api_version=1, versions={})
    artifact = seal({"policy.py": source.encode()}, origin, survey(stage, []).value.api, sandbox).value
    episode = run_episode(artifact, stage, 7, sandbox, timeout_s=60)
    row = episode.value.model_dump(mode="json")
    assert (row["error"], row["success"], row["departures"]) == (None, solves, [])

    np.save(tmp_path / "actions.npy", np.load(io.BytesIO(episode.files["actions.npz"]))["actions"])
    command = libero_python.command(ROOT / "tests/support/libero_stock.py", task, 7, tmp_path / "actions.npy")
    stock = json.loads(subprocess.run(**command, check=True, capture_output=True).stdout.splitlines()[-1])
    assert (stock["initial"], stock["final"]) == (row["initial_state_sha256"], row["final_state_sha256"])
    assert stock["successes"] == [False] * (row["steps"] - 1) + [solves]


@pytest.mark.libero
def test_an_own_folder_runs_with_no_code_and_is_marked(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/spread.bddl").write_text(OWN_TASK)
    settings = ("--set", "evaluation.bddl_dir=mine", "--set", "evaluation.debug_seeds=1000-1000")
    freeze(tmp_path, "spread", *settings, cwd=tmp_path)
    invoke("replay", "artifact", "--seeds", "0-1", *ONE_WORKER, "--output", "run", cwd=tmp_path)
    first, second = rows(tmp_path / "run")
    assert first["departures"] == second["departures"] == ["own BDDL folder", "sampled scenes"]
    assert first["initial_state_sha256"] != second["initial_state_sha256"]


@pytest.mark.libero
def test_a_task_with_a_malformed_goal_is_refused_and_nothing_is_written(tmp_path):
    (tmp_path / "spread.bddl").write_text(OWN_TASK.replace("(And (On butter_1 plate_1))", "(And)"))
    done = freeze(tmp_path, "spread", "--set", f"evaluation.bddl_dir={tmp_path}", expect=2)
    assert "spread has a malformed goal" in done.stderr
    assert not (tmp_path / "artifact").exists()


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("libero_object/0", (), "dimos-policy setup libero"),
        ("libero_object/10", (), "libero_object/0"),
        ("spread", ("--set", "evaluation.bddl_dir=nowhere"), "is not a folder"),
        ("spread", ("--set", "evaluation.bddl_dir=."), "holds no .bddl file"),
    ],
)
def test_refusals_need_no_simulator(tmp_path, task, settings, message):
    empty_cache = {"DIMOS_POLICY_CACHE": str(tmp_path / "cache")}
    done = freeze(tmp_path, task, *settings, env=empty_cache, cwd=tmp_path, expect=2)
    assert message in done.stderr


def test_the_default_is_the_130_standard_tasks_and_pro_is_chosen_by_glob():
    assert len(select_tasks(BENCHMARK, [], {})) == 130
    assert len(select_tasks(BENCHMARK, ["*"], {})) == 290
    assert select_tasks(BENCHMARK, ["libero_*_swap/9"], {}) == [
        f"libero_{suite}_swap/9" for suite in ("spatial", "object", "goal", "10")
    ]
