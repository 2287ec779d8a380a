"""Replaying folders of artifacts, on their own tasks and on others."""

import shutil
from collections import Counter

import pytest

from dimos_policy import export, load_run, replay
from dimos_policy.errors import Refused
from dimos_policy.review.audit import audit
from dimos_policy.store.artifact import Artifact, load_artifact
from tests.support.command import (
    GOOD_POLICY,
    ONE_WORKER,
    PLUGINS,
    freeze,
    invoke,
    record,
    record_of,
    rows,
)

pytestmark = pytest.mark.slow

VARIANTS = f"{PLUGINS / 'variants_benchmark.py'}:BENCHMARK"


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return load_artifact(freeze(tmp_path_factory.mktemp("frozen"), GOOD_POLICY, VARIANTS, "plain/0"))


def save(artifact, folder, **changes):
    Artifact(artifact.manifest.model_copy(update=changes), artifact.files).save(folder)


@pytest.fixture
def folder(artifact, tmp_path):
    """Policies for two of the three plain tasks."""
    for task in ("plain/0", "plain/1"):
        save(artifact, tmp_path / "policies" / task, task=task)
    return tmp_path / "policies"


def run(path, seeds=(0, 1), resume=False, **keywords):
    output = path.parent / "out"
    record_of(replay, path, output, seeds=seeds, workers=1, resume=resume, **keywords)
    return output


def rates(output):
    return {task: score["success_rate"] for task, score in record(output)["score"]["tasks"].items()}


def test_folder_replays_and_says_what_is_left_out(folder, tmp_path):
    output = tmp_path / "out"
    result = invoke("replay", folder, "--seeds", "0-1", *ONE_WORKER, "--output", output)
    assert rates(output) == {"plain/0": 1.0, "plain/1": 1.0}
    assert "1 of the 3 tasks of variants have no policy here" in result.stderr
    assert record(output)["drift"] == []


def test_only_the_first_task_is_reset_ahead_and_each_world_is_built_once(folder, tmp_path):
    run(folder, (0, 1, 2), config={"diary": str(tmp_path / "diary")})
    # These episodes succeed so quickly that each is followed by one in which nothing is done.
    assert Counter((tmp_path / "diary").read_text().splitlines()) == {
        "build plain/0": 1,
        "reset plain/0": 3 + 2 * 3,
        "build plain/1": 1,
        "reset plain/1": 2 * 3,
    }


def test_policies_move_to_a_perturbed_suite_and_a_missing_one_scores_zero(folder, tmp_path, artifact):
    output = tmp_path / "out"
    flags = ("--task", "plain/*=mirrored/*", "--count-missing", "--seeds", 0, *ONE_WORKER)
    invoke("replay", folder, *flags, "--output", output)
    assert [(row["task"], row["policy_sha256"], row["steps"], row["success"]) for row in rows(output)] == [
        ("mirrored/0", artifact.sha256, 70, False),
        ("mirrored/1", artifact.sha256, 70, False),
        ("mirrored/2", None, 0, False),
    ]
    assert "mirrored/1: task: frozen with plain/1, replayed with mirrored/1" in record(output)["drift"]
    # The replay is a run, so it keeps its task list when it is replayed in turn.
    again = shutil.move(output, tmp_path / "moved")
    assert rates(run(again, [0], tasks=["mirrored=plain"])) == {
        "plain/0": 1.0,
        "plain/1": 1.0,
        "plain/2": 0.0,
    }


def test_task_filters_and_two_policies_for_one_task_are_its_repeats(folder, artifact):
    save(artifact, folder / "second try", task="plain/1")
    save(artifact, folder / "other", benchmark="tabletop", target="tabletop", task="lift")
    assert [(row["task"], row["repeat"]) for row in rows(run(folder, [0], tasks=["*/1"]))] == [
        ("plain/1", 0),
        ("plain/1", 1),
    ]


def test_policies_of_several_agents_keep_the_marks_of_each(folder, artifact, tmp_path):
    script = {"name": "script", "scripted": True}
    save(artifact, folder / "plain" / "2", task="plain/2", agent=script)
    printed = invoke("replay", folder, "--seeds", "0", *ONE_WORKER, "--output", tmp_path / "out").stdout
    assert "Agent:   several, some scripted\n" in printed
    assert record(tmp_path / "out")["agent"] == {"name": "several", "agents": [script], "scripted": True}
    assert "for some of the policies, no model was called" in export(tmp_path / "out")
    audit(load_run(tmp_path / "out"))


def test_one_artifact_runs_on_another_benchmark_and_task(folder):
    output = run(
        folder / "plain" / "0", benchmark=f"{PLUGINS / 'reach_benchmark.py'}:BENCHMARK", tasks=["far"]
    )
    assert rates(output) == {"far": 1.0}
    assert "benchmark: frozen with variants, replayed with reach" in record(output)["drift"]


def test_seen_scene_under_another_seed_is_refused_before_anything_runs(folder):
    with pytest.raises(Refused, match="plain/1: the seeds 7 give scenes that the policy was debugged on"):
        run(folder, (6, 7), tasks=["plain/1"])
    assert [path.name for path in folder.parent.iterdir()] == ["policies"]


def test_seen_scene_of_a_later_task_stops_the_run_unscored_until_it_is_allowed(folder):
    output = run(folder, (6, 7))
    assert (record(output)["status"], record(output)["score"]["success_rate"]) == ("failed", None)
    assert "plain/1: the seeds 7 give scenes" in record(output)["error"]
    assert ("plain/1", 7) not in [(row["task"], row["seed"]) for row in rows(output)]
    run(folder, (6, 7), resume=True, allow_seen=True)
    assert [(row["task"], row["seed"]) for row in rows(output) if row["seen"]] == [("plain/1", 7)]
    assert record(output)["protocol"]["departures"] == ["seeds 6-7", "scored on scenes that the agent saw"]


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"benchmark": "tabletop", "task": "lift"}, {}, r"for 2: tabletop \(as in .*extra\), variants"),
        ({"horizon": 30}, {}, "horizon=30, and .* with None. Choose one for both"),
        ({"task": "plain/9"}, {}, "Unknown variants task 'plain/9'"),
        ({"debug_seeds": (1,)}, {}, "plain/2: the seeds 1 give scenes"),
        ({"packages": {"no-such-package": "1.2"}}, {}, "pip install no-such-package==1.2"),
        ({"api_names": ("skills.fly",)}, {}, "calls app.skills.fly"),
        ({}, {"tasks": ["mirrored/0"]}, "write FROM=TO"),
        ({}, {"tasks": ["plain/*=mirrored/0"]}, r"as many \* on each side"),
        ({}, {"tasks": ["plane/*=mirrored/*"]}, r"Unknown task among these policies 'plane/\*'"),
        ({}, {"tasks": ["plain/*=mirror/*"]}, "Unknown variants task 'mirror/"),
        ({}, {"tasks": ["plain/0=plain/1,plain/1"]}, "both plain/0 and plain/1 on plain/1"),
        ({}, {"config": {"repeats": 2}}, "evaluation.repeats does not apply to a replay"),
    ],
)
def test_bad_replay_is_refused_and_writes_nothing(folder, artifact, changes, keywords, message):
    save(artifact, folder / "extra", **{"task": "plain/2", **changes})
    with pytest.raises(Refused, match=message):
        run(folder, **keywords)
    assert [path.name for path in folder.parent.iterdir()] == ["policies"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("manifest.json", None, "plain/1 has a policy.py and no manifest.json"),
        ("manifest.json", '{"schema_version": "1.0", "ben', "plain/1/manifest.json"),
        ("manifest.json", '{"schema_version": "9.0"}', "plain/1/manifest.json"),
        ("policy.py", "# edited", "plain/1/policy.py has changed"),
    ],
)
def test_damaged_artifact_in_a_folder_is_named_and_never_left_out(folder, name, content, message):
    file = folder / "plain" / "1" / name
    file.unlink() if content is None else file.write_text(content)
    with pytest.raises(Refused, match=message):
        run(folder)
