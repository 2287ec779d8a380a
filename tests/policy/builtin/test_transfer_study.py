"""The published policies and library of the transfer study, against its record and its page."""

import json
import re

import pytest

from dimos_policy import replay
from dimos_policy.store.artifact import load_artifact
from dimos_policy.store.library import read_library
from tests.support.command import ROOT

FOLDER = ROOT / "artifacts/transfer"
STUDY = json.loads((FOLDER / "study.json").read_text())
SUITES = ("libero_10", "libero_goal", "libero_object", "libero_spatial")
CHANGES = ("lan", "object", "swap", "task")


def test_each_published_policy_is_the_one_that_was_scored():
    published = {name: load_artifact(FOLDER / name) for name in STUDY["policy_sha256"]}
    assert {f"suites/{suite}" for suite in SUITES} <= set(published)
    assert len(published) == 4 + 2 * 20
    assert {name: each.sha256 for name, each in published.items()} == STUDY["policy_sha256"]
    assert min(seed for each in published.values() for seed in each.manifest.debug_seeds) >= 50


def test_the_library_saw_only_sampled_scenes_of_twenty_development_tasks():
    lessons = read_library(FOLDER / "library").lessons
    assert len({each.task for each in lessons} & {f"libero_90/{n}" for n in range(60)}) == len(lessons) == 20
    assert min(seed for each in lessons for seed in each.debug_seeds) >= 50


@pytest.mark.parametrize("arm", ["with", "without"])
def test_zero_shot_policies_had_no_trial_and_the_published_library_or_none(arm):
    library = read_library(FOLDER / "library").sha256 if arm == "with" else None
    manifests = [load_artifact(folder).manifest for folder in FOLDER.glob(f"zero-shot/{arm}/*/*")]
    had = [(each.conditions["max_trials"], each.conditions.get("library")) for each in manifests]
    assert had == [(0, library)] * 20


@pytest.mark.parametrize(
    ("label", "run", "suites", "seeds"),
    [
        ("Exact depth", "standard", SUITES, 50),
        ("Noisy depth", "noisy", SUITES, 10),
        *((f"`_{change}`", "pro", [f"{suite}_{change}" for suite in SUITES], 10) for change in CHANGES),
        ("Without", "zero-shot/without", ("libero_10_swap", "libero_10_task"), 20),
        ("With the library", "zero-shot/with", ("libero_10_swap", "libero_10_task"), 20),
    ],
)
def test_table_in_the_docs_is_the_record(label, run, suites, seeds):
    [row] = re.findall(rf"^\| {label}.*", (ROOT / "docs/study.md").read_text(), re.MULTILINE)
    failed = [sum(len(STUDY["failed_seeds"][run][f"{suite}/{n}"]) for n in range(10)) for suite in suites]
    rates = [100 - 10 * each / seeds for each in (*failed, sum(failed) / len(suites))]
    assert [float(each) for each in re.findall(r"([\d.]+)%", row)] == pytest.approx(rates, abs=0.051)


@pytest.mark.libero
@pytest.mark.parametrize(
    ("run", "policy", "task", "seeds"),
    [
        ("standard", "suites/libero_10", "libero_10/3", (1, 2)),
        ("pro", "suites/libero_goal", "libero_goal/6=libero_goal_object/6", (4, 5)),
        *(
            pytest.param(*sample, marks=pytest.mark.release)
            for sample in [
                ("standard", "suites/libero_spatial", "libero_spatial/4", (4, 5)),
                ("standard", "suites/libero_object", "libero_object/7", (0, 1)),
                ("noisy", "suites/libero_goal", "libero_goal/4", (2, 3)),
                ("zero-shot/with", "zero-shot/with", "libero_10_swap/7", (7, 8)),
            ]
        ),
    ],
)
def test_sample_of_the_table_replays(tmp_path, run, policy, task, seeds):
    conditions = {"depth": "noisy"} if run == "noisy" else {}
    quick = {"workers": 1, "videos": False, "quiet": True}
    again = replay(FOLDER / policy, tmp_path / "run", tasks=task, seeds=seeds, conditions=conditions, **quick)
    failed = STUDY["failed_seeds"][run][task.rpartition("=")[2]]
    assert {row["seed"]: row["success"] for row in again.rows()} == {
        seed: seed not in failed for seed in seeds
    }
