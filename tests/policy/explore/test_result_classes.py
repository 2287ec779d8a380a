"""A policy can name, build and carry the classes that skills take and return."""

import json

import pytest

import dimos_runtime
from dimos_policy.episode.run import run_episode
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.freeze.seal import seal
from dimos_policy.jobs.template_cache import warm
from dimos_policy.store.artifact import Origin
from dimos_runtime.blueprint.description import Description
from dimos_runtime.process.loading import load
from tests.support.command import PLUGINS, cell_outputs, cells, invoke, record, rows
from tests.support.episodes import task_of

ERRAND = f"{PLUGINS / 'errand_benchmark.py'}:BENCHMARK"
ORIGIN = Origin(benchmark="errand", target=ERRAND, task="near", api_version=1, versions={})


@pytest.mark.parametrize("blueprint", ["tabletop", "panda", "navigation.apartment"])
def test_stock_classes_can_be_imported_outside_an_episode_too(blueprint):
    records = Description(load(f"dimos_runtime.robots.{blueprint}:BLUEPRINT")).records
    assert len(records) > 3
    assert {name: getattr(dimos_runtime, name) for name in records} == records


FILE = """\
from dimos_runtime import Dimos, Errand, Grasp

IDLE = Errand(0, tags=["idle"])

def policy(app: Dimos) -> None:
    back: Errand = app.skills.run(IDLE)
    print(IDLE)
    print(back, isinstance(back, Errand), isinstance(back.grasp, Grasp))
    app.skills.run(Errand(50, grasp=Grasp()))
"""


def test_file_builds_a_plugin_s_classes_with_their_defaults():
    task = task_of(ERRAND)
    api = warm(task.blueprint_recipe()).description
    artifact = seal({"policy.py": FILE.encode()}, ORIGIN, api, Sandbox()).value
    result = run_episode(artifact, task, 0, Sandbox(private=task.private), 20.0)
    log = [json.loads(line) for line in result.files["log.jsonl"].splitlines()]
    assert [each["event"] for each in log if each.get("module") == "policy"] == [
        "Errand(ticks=0, gain=10.0, tags=['idle'], grasp=Ellipsis, serial=Ellipsis)",
        "Errand(ticks=0, gain=10.0, tags=['idle'], grasp=Grasp(force=2.5), serial=1) True True",
    ]
    assert result.value.success


def explore(folder, benchmark, task, *codes):
    flags = ["--task", task, "--seeds", "0", "--output", folder / "run", *cells(folder, *codes)]
    invoke("eval", "run", benchmark, *flags)
    return folder / "run"


@pytest.mark.slow
def test_repl_carries_a_plugin_s_classes_and_a_file_of_its_folder(tmp_path):
    run = explore(
        tmp_path,
        ERRAND,
        "near",
        "import os, numpy as np\nnp.save('gain.npy', 10.0)\nPLAN = [Errand(0, grasp=Grasp(1.0))]",
        "PATH = os.path.abspath('gain.npy')\ndef policy(app: Dimos) -> None: np.load(PATH)\nsubmit_policy(policy)",
        "def policy(app: Dimos) -> None:\n"
        "    print(app.skills.run(PLAN[0]).grasp)\n"
        "    app.skills.run(Errand(50, float(np.load('gain.npy'))))\n"
        "print(submit_policy(policy).read_logs('policy')[0]['event'])",
    )
    refused, accepted = cell_outputs(run)[1:]
    assert "which no episode will have" in refused
    assert accepted == "Trial 1 of 5 succeeded; 4 left.\nGrasp(force=1.0)"
    assert record(run)["score"]["successes"] == 1


STOCK = """\
def narrowed(grasp: Grasp) -> Grasp:
    return Grasp(grasp.position, grasp.quaternion, 0.075, grasp.width, grasp.clear)

def policy(app: Dimos) -> None:
    seen: list[SceneObject] = app.skills.find_like(CUBE.appearance)
    assert isinstance(seen[0], SceneObject) and isinstance(CUBE, SceneObject)
    assert isinstance(app.Camera.capture("front"), Frame) and isinstance(app.Robot.spec(), WorldSpec)
    result = app.skills.pick(CUBE, narrowed(GRASP))
    assert isinstance(result, PickResult) and result.grasp.opening == 0.075
    app.skills.move_linear([0, 0, 0.15])

submit_policy(policy)
"""


@pytest.mark.slow
def test_repl_carries_what_perception_found_into_a_trial(tmp_path):
    run = explore(
        tmp_path,
        "tabletop",
        "lift",
        "CUBE = max(perception.find_objects(), key=lambda each: each.color[0] - each.color[1])\n"
        "GRASP = perception.propose_grasps(CUBE)[0]\n"
        "import dimos_runtime\nprint(type(CUBE) is SceneObject is dimos_runtime.SceneObject, type(GRASP) is Grasp)\n"
        "perception.draw(first_look['front'], [CUBE, GRASP])",
        STOCK,
    )
    assert cell_outputs(run, "lift")[0] == "True True\n[picture 1]"
    assert [row["success"] for row in rows(run, "debug")] == [True], cell_outputs(run, "lift")[1]
