"""The published LIBERO policies, against the record of the round that wrote and scored them."""

import json

import pytest

from dimos_policy import replay
from dimos_policy.stats import wilson
from dimos_policy.store.artifact import load_artifact
from tests.support.command import ROOT, record_of, rows

FOLDER = ROOT / "artifacts/libero"
STUDY = json.loads((FOLDER / "study.json").read_text())["tasks"]


def test_each_published_policy_is_the_one_that_its_exploration_froze():
    published = {
        path.parent.relative_to(FOLDER).as_posix(): load_artifact(path.parent)
        for path in FOLDER.rglob("manifest.json")
    }
    assert len(published) == 20
    assert {task: each.sha256 for task, each in published.items()} == {
        task: each["policy_sha256"] for task, each in STUDY.items()
    }
    assert all(
        each.manifest.agent["external"] and min(each.manifest.debug_seeds) >= 50
        for each in published.values()
    )


def test_table_in_the_docs_is_the_record():
    page = (ROOT / "docs/study.md").read_text()
    for task, each in STUDY.items():
        successes = 50 - len(each["failed_seeds"])
        low, high = wilson(successes, 50)
        assert f"| `{task}` | {successes}/50 | {low:.0%} to {high:.0%} | {each['trials']} |" in page


@pytest.mark.libero
@pytest.mark.parametrize(
    ("tasks", "seeds"),
    [
        pytest.param(["libero_spatial/4"], (0, 1), id="a success and a failure"),
        pytest.param(
            ["libero_object/6", "libero_spatial/4", "libero_goal/3"],
            (0, 1, 2),
            id="each suite",
            marks=pytest.mark.release,
        ),
    ],
)
def test_sample_of_the_table_replays(tmp_path, tasks, seeds):
    record_of(replay, FOLDER, tmp_path / "run", seeds=seeds, tasks=tasks, workers=len(tasks))
    assert {(row["task"], row["seed"]): row["success"] for row in rows(tmp_path / "run")} == {
        (task, seed): seed not in STUDY[task]["failed_seeds"] for task in tasks for seed in seeds
    }
