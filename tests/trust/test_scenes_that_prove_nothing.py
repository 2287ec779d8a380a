"""A goal that is met at the start is no success, and a scene counts once however many seeds give it."""

import csv
import io
import json
import shutil

import pytest

import dimos_policy as dp
from dimos_policy import stats
from dimos_policy.cli.summary import summarise
from dimos_policy.evaluations.policies.scoring import score_run
from dimos_policy.store.records import EpisodeRow
from tests.support.command import IDLE_POLICY, PLUGINS
from tests.support.episodes import body, play, task_of
from tests.support.runs import edit_json, edit_row, page_data

PLUGIN = PLUGINS / "ramp_benchmark.py"
RAMP, DRIVER = f"{PLUGIN}:BENCHMARK", f"{PLUGIN}:Driver"
FORWARD = body("while True:\n    app.Robot.step([1.0])")
QUICKLY = {"workers": 1, "quiet": True}


@pytest.mark.parametrize(
    ("task", "policy"),
    [
        ("ahead", IDLE_POLICY),
        ("ahead", body("raise ValueError")),
        ("held", IDLE_POLICY),
        ("held", FORWARD),
        ("stepped", FORWARD),
    ],
)
def test_a_goal_that_is_met_at_the_start_is_no_success(task, policy):
    row = play(policy, task_of(RAMP, task), seed=1).row
    assert (row["success"], row["solved_at_start"]) == (False, True)


@pytest.mark.parametrize(("task", "steps"), [("ahead", 12), ("held", 9), ("stepped", 12)])
def test_a_goal_that_the_policy_reaches_is_one_however_quickly(task, steps):
    row = play(FORWARD, task_of(RAMP, task), seed=2).row
    assert (row["success"], row["solved_at_start"], row["error"], row["steps"]) == (True, False, None, steps)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("scenes") / "run", {"debug_seeds": "1001"}
    return dp.evaluate(RAMP, folder, tasks=["same", "ahead"], agent=DRIVER, config=config, **QUICKLY)


@pytest.mark.slow
def test_a_run_names_both_kinds_wherever_its_score_goes(run):
    same, ahead = run.score.tasks["same"], run.score.tasks["ahead"]
    assert (same.successes, same.episodes, same.ci95) == (4, 4, stats.wilson(1, 1))
    assert (ahead.successes, ahead.episodes) == (2, 4)
    assert (run.record.solved_at_start, run.record.repeated_scenes) == (
        {"ahead": (1, 3)},
        {"same": (1, 2, 3)},
    )
    assert run.marks == ["goal met at the start", "repeated scenes", "unconfined agent"]
    page = page_data(run.path / "report.html")
    verified = dp.verify(run, **QUICKLY)
    assert verified.verdict == "identical"
    tables = [dp.export(run, form) for form in ("csv", "markdown", "latex")]
    for text in (summarise(run.record, run.path), json.dumps(page["marks"]), str(verified), *tables):
        assert "ahead, seeds 1,3" in text
        assert "same, seeds 1-3" in text
    assert len(list(csv.reader(io.StringIO(tables[0])))) == 4
    shown = {(each["task"], each["seed"]): each for each in page["episodes"]}
    assert (shown["ahead", 3]["cause"], shown["same", 3]["repeats"]) == ("The goal was met at the start", 0)


@pytest.mark.slow
def test_a_debug_trial_on_such_a_scene_fails_and_says_why(run):
    trial = run.episode("ahead", 1001)
    assert (trial.phase, trial.success, trial.solved_at_start) == ("debug", False, True)
    assert "met at the start" in run.read_logs("ahead", 1001)[-1]["event"]


@pytest.mark.slow
def test_a_replay_is_held_to_the_same_and_a_comparison_leaves_those_scenes_out(run, tmp_path):
    replayed = dp.replay(run, tmp_path / "replay", **QUICKLY)
    assert (replayed.score, replayed.marks) == (run.score, run.marks)
    compared = dp.compare(run, replayed)
    assert {task: each.episodes_a for task, each in compared.tasks.items()} == {"same": 1, "ahead": 2}
    assert compared.ci95 == stats.paired_difference(0, 0, 3)

    # Pooled, the four scenes of `same` here would outweigh its one scene there, and show a gain.
    unpaired = dp.compare(run, dp.replay(run, tmp_path / "other", seeds="100-103", **QUICKLY))
    assert (unpaired.episodes_a, unpaired.episodes_b, unpaired.ci_method) == (3, 6, "clustered")


@pytest.mark.slow
def test_neither_kind_can_be_hidden_from_verify(run, tmp_path):
    def first_difference(name, edit):
        edit(copy := shutil.copytree(run.path, tmp_path / name))
        return dp.verify(copy, benchmark=RAMP, **QUICKLY).first_difference

    def unmark(copy, **fields):
        edit_json(copy / "run.json", lambda record: record.update(fields))

    def everywhere(copy):
        edit_row(copy, 3, journal=True, solved_at_start=False)
        unmark(copy, solved_at_start={"ahead": [1]})

    assert "gives repeated_scenes.same as None" in first_difference(
        "a", lambda c: unmark(c, repeated_scenes={})
    )
    assert "gives solved_at_start.ahead as None" in first_difference(
        "b", lambda c: unmark(c, solved_at_start={})
    )
    assert "solved_at_start is recorded as False, and its action log gives True" in first_difference(
        "c", everywhere
    )
    unchecked = first_difference("d", lambda copy: edit_row(copy, 3, journal=True, solved_at_start=None))
    assert "does not say whether its goal was met" in unchecked


@pytest.mark.slow
def test_a_free_form_execution_is_held_to_the_same(tmp_path):
    run = dp.evaluate(f"{PLUGIN}:FREE", tmp_path / "run", agent=DRIVER, **QUICKLY)
    assert run.record.report["native_result"] == {
        "ahead": [True, False],
        "same": [True, True],
        "trial": False,
    }
    assert (run.record.solved_at_start, run.record.repeated_scenes) == ({"ahead": (1,)}, {"same": (1,)})
    assert run.marks == ["goal met at the start", "repeated scenes", "unconfined agent"]


@pytest.mark.slow
def test_a_sim_case_is_held_to_the_same_whatever_its_grader_says(tmp_path):
    run = dp.evaluate(
        f"{PLUGIN}:SUITE", tmp_path / "run", agent=DRIVER, agent_settings={"submits": False}, **QUICKLY
    )
    assert [row.case_id for row in run.cases if not row.passed] == ["ahead-1"]
    assert (list(run.record.solved_at_start), list(run.record.repeated_scenes)) == (
        ["ahead-1"],
        ["same-1", "same-2"],
    )
    assert run.marks == ["goal met at the start", "repeated scenes", "unconfined agent"]
    assert run.record.report["groups"] == 4
    assert tuple(run.record.report["ci95"]) == stats.clustered_wilson([(3, 3), (1, 1), (0, 1), (1, 1)])
    compared = dp.compare(run, run)
    assert (compared.unit, compared.episodes_a) == ("group", 5)


@pytest.mark.libero
def test_libero_gives_nothing_for_butter_that_already_lies_there(tmp_path):
    (tmp_path / "there.bddl").write_text(
        """(define (problem LIBERO_Tabletop_Manipulation) (:domain robosuite) (:language move the butter over)
        (:regions (spot (:target main_table) (:ranges ((-0.1 -0.25 0.05 0.25))))
                  (around (:target main_table) (:ranges ((-0.2 0.02 0.15 0.3)))))
        (:fixtures main_table - table) (:objects butter_1 - butter) (:obj_of_interest butter_1)
        (:init (On butter_1 main_table_spot)) (:goal (And (On butter_1 main_table_around))))"""
    )
    task = task_of("libero", "there", bddl_dir=str(tmp_path))
    rows = [play(IDLE_POLICY, task, seed).row for seed in (0, 1)]
    assert [(row["reward"], row["solved_at_start"]) for row in rows] == [(0, False), (1, True)]
    assert not any(row["success"] for row in rows)


def score_of(outcomes, copies=1):
    """Each task's successes by scene, as in "0110 1110" for two repeats. `copies` seeds give each scene."""
    rows = [
        EpisodeRow(
            task=task,
            repeat=repeat,
            seed=seed,
            phase="heldout",
            policy_sha256="",
            status="completed",
            success=text[seed % len(text)] == "1",
            initial_state_sha256=str(seed % len(text)),
        )
        for task, texts in outcomes.items()
        for repeat, text in enumerate(texts.split())
        for seed in range(copies * 4)
    ]
    return score_run(rows, {task: copies * 4 * len(texts.split()) for task, texts in outcomes.items()})


def test_no_interval_narrows_when_the_same_scenes_run_again():
    outcomes = {"a": "1110 0110", "b": "0101 1101", "c": "1011 0010"}
    once, again = score_of(outcomes), score_of(outcomes, copies=10)
    assert (once.episodes, again.episodes) == (24, 240)
    for part in (lambda s: s, lambda s: s.new_explorations, lambda s: s.new_tasks, lambda s: s.tasks["a"]):
        assert part(again).ci95 == pytest.approx(part(once).ci95)
    assert again.new_explorations.sd_between_seeds == pytest.approx(once.new_explorations.sd_between_seeds)


def test_a_task_of_one_scene_keeps_its_weight_and_widens_the_total():
    score = score_of({"stuck": "1", "fine": "0" * 40}, copies=10)
    # The mean of one draw and of the mean of 40 varies as that of this many draws does.
    draws = 4 / (1 + 1 / 40)
    assert (score.success_rate, score.ci95) == (0.5, pytest.approx(stats.wilson(draws / 2, draws)))
