import io
import json

import numpy as np
import pytest

from dimos_policy.episode.stage import open_stage
from dimos_policy.evaluations.policies.scoring import score_run
from dimos_policy.store.action_log import load_action_log
from dimos_runtime import open_memory
from dimos_runtime.wire.errors import EpisodeOver
from tests.support.command import GOOD_POLICY, IDLE_POLICY
from tests.support.episodes import body, play, task_of


def actions(played):
    return np.load(io.BytesIO(played.files["actions.npz"]))


def test_success_latches_and_stops_the_policy():
    played = play(body("app.skills.approach()", "print('after')", "raise ValueError"))
    assert (*played.outcome, played.printed) == ("completed", True, "")
    assert 0 < played.row["steps"] <= 5


def test_world_settles_on_hold_after_a_return_and_logs_those_actions():
    log = actions(play(body("app.Robot.step([0.5, 0])")))
    assert log["held"].tolist() == [False] + [True] * 20
    assert log["actions"].tolist() == [[0.5, 0]] + [[0, 0]] * 20


def test_world_does_not_settle_after_an_error_nor_past_the_horizon():
    assert play(body("app.Robot.step([0, 0])", "raise ValueError")).row["steps"] == 1
    short = play(IDLE_POLICY, task_of(horizon=7))
    assert (short.row["steps"], short.row["departures"]) == (7, ["horizon 7 in place of 100"])


def test_action_out_of_range_is_clipped_and_a_bad_one_can_be_handled(tmp_path):
    played = play(
        body("try:\n    app.Robot.step([float('inf'), 0])\nexcept ValueError:\n    app.Robot.step([7, -7])")
    )
    (tmp_path / "a.npz").write_bytes(played.files["actions.npz"])
    assert load_action_log(tmp_path / "a.npz").actions[0].tolist() == [1, -1]
    assert played.outcome == ("completed", False)


def test_skill_s_result_and_error_reach_the_policy_and_the_trace():
    source = body(
        "print(app.skills.approach(ticks=1).ticks)",
        "try:\n    app.Pilot.approach(-1)\nexcept ValueError as error:\n    print(error)",
    )
    played = play(source)
    assert played.printed == "1\nticks must not be negative"
    first, second = (record["call"] for record in played.log if "call" in record)
    assert (first["kwargs"], first["start_tick"], first["end_tick"], first["result"]["ticks"]) == (
        {"ticks": 1},
        0,
        1,
        1,
    )
    assert second["error"] == "ValueError: ticks must not be negative"


def test_episode_is_recorded_in_simulated_time_and_the_policy_can_read_it_as_it_goes(tmp_path):
    source = body(
        "print(app.peek_stream('action'))",
        "app.Robot.step([1, 0]); app.Robot.step([0, 1])",
        "print(list(app.peek_stream('action')), app.memory.streams.readings.count())",
        "print(app.peek_stream('color_image').data.shape)",
    )
    played = play(source)
    assert played.printed == "None\n[0.0, 1.0] 3\n(32, 32, 3)"
    (tmp_path / "memory.db").write_bytes(played.files["memory.db"])
    with open_memory(tmp_path / "memory.db") as memory:
        assert [each.ts for each in memory.streams.readings] == [0, 0.05, 0.1]
        assert memory.streams.color_image.first().ts == 0.1


RANDOM = body(
    "import random, numpy as np",
    "draws = [random.random(), random.Random().random(), np.random.rand(), np.random.default_rng().random()]",
    "draws += [np.random.default_rng().random(), np.random.RandomState().rand(), hash('text') % 1000 / 1000]",
    "print(draws)",
)


def test_every_source_of_random_numbers_repeats_between_episodes_and_seeds():
    first, second = (json.loads(play(RANDOM, seed=seed).printed) for seed in (0, 1))
    assert first == second
    assert first[3] != first[4]


def test_same_seed_gives_the_same_hashes_and_another_seed_others():
    a, b, c = (play(GOOD_POLICY, seed=seed).row for seed in (3, 4, 3))
    for key in ("initial_state_sha256", "final_state_sha256", "actions_sha256"):
        assert a[key] == c[key] != b[key]


def test_time_spent_in_the_world_is_not_charged_to_the_policy():
    played = play(GOOD_POLICY, task_of(step_delay=0.15), timeout_s=0.3)
    assert played.outcome == ("completed", True)
    assert played.row["duration_seconds"] > 0.3


def test_stage_runs_without_a_policy(tmp_path):
    with open_stage(task_of(), 0, tmp_path / "memory.db") as stage:
        app = stage.connect()
        assert app.Robot.instruction() == "Touch the target."
        with pytest.raises(EpisodeOver):
            app.skills.approach()
        assert stage.finish(settle=False).success


def test_no_episodes_give_no_score():
    score = score_run([], {"near": 50})
    assert (score.episodes, score.success_rate, score.ci95, score.tasks["near"].success_rate) == (
        0,
        None,
        None,
        None,
    )
