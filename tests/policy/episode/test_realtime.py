"""The realtime clock. Load can only add missed ticks, so the tests set lower bounds on them."""

import dataclasses
import json
import time

import pytest

from dimos_policy.episode.run import run_episode
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.world import open_world, play
from dimos_policy.evaluations.policies.benchmark import make_task
from dimos_policy.evaluations.target import resolve_benchmark
from dimos_policy.jobs.template_cache import release_templates
from dimos_policy.store.action_log import ACTION_LOG, load_action_log
from dimos_policy.store.artifact import Artifact, load_artifact
from tests.support.command import REACH, freeze, invoke, record, rows

THINKER = """import time
def policy(app: Dimos) -> None:
    time.sleep(0.33)
    app.Robot.step([0.3, 0.0])
    time.sleep(0.33)
    app.skills.approach()
"""


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    yield freeze(tmp_path_factory.mktemp("thinker"), THINKER)
    release_templates()


def reach(clock="realtime", horizon=None, **options):
    return dataclasses.replace(
        make_task(resolve_benchmark(REACH).subject, "near", options, horizon), clock=clock
    )


def episode(thinker, task, body=None):
    artifact = load_artifact(thinker)
    if body is not None:
        artifact = Artifact(
            artifact.manifest, {"policy.py": f"import time\ndef policy(app):\n {body}\n".encode()}
        )
    return run_episode(artifact, task, 1, Sandbox("sandbox", task.private), 60.0)


@pytest.mark.slow
def test_thinking_misses_ticks_the_run_is_marked_and_the_log_plays_back(thinker, tmp_path):
    run = tmp_path / "run"
    invoke("replay", thinker, "--clock", "realtime", "--seeds", 1, "--output", run)
    (row,) = rows(run)
    assert row["success"]
    assert row["missed_ticks"] >= 11
    protocol = record(run)["protocol"]
    assert (protocol["clock"], protocol["official"]) == ("realtime", False)
    assert protocol["departures"] == ["seeds 1", "realtime clock"]
    assert json.loads(invoke("verify", run, "--json").stdout)["verdict"] == "identical"
    log = load_action_log(run / "tasks/near/0/episodes/1" / ACTION_LOG)
    assert (log.held.sum(), len(log.held)) == (row["missed_ticks"], row["steps"])
    assert log.held[:5].all()
    with open_world(reach(), 1) as world:
        for tick in play(world, log):
            time.sleep(0.12 if tick == 1 else 0)
        verdict = world.finish(settle=False)
    assert (verdict.final_state_sha256, verdict.missed_ticks) == (row["final_state_sha256"], 0)
    assert verdict.log.actions.tolist() == log.actions.tolist()


def test_thinking_is_free_in_lockstep(thinker):
    row = episode(thinker, reach("lockstep")).value.model_dump(mode="json")
    assert (row["success"], row["missed_ticks"], row["departures"]) == (True, 0, [])


def test_readings_show_the_ticks_that_passed_and_each_step_takes_a_tick(thinker):
    body = (
        "app.Robot.step([0, 0]); began = time.monotonic(); [app.Robot.step([0, 0]) for _ in range(5)]; "
        "assert time.monotonic() - began > 0.2; "
        "before = app.Robot.tick(); time.sleep(0.22); assert app.Robot.tick() >= before + 4"
    )
    row = episode(thinker, reach(), body).value.model_dump(mode="json")
    assert (row["status"], row["error"]) == ("completed", None)


def test_policy_that_never_calls_is_stopped_at_the_horizon(thinker):
    row = episode(thinker, reach(horizon=8), "time.sleep(3600)").value.model_dump(mode="json")
    assert (row["status"], row["success"], row["steps"], row["missed_ticks"]) == ("completed", False, 8, 8)


def test_error_counts_only_before_the_episode_is_over(thinker):
    early = episode(thinker, reach(), "time.sleep(0.2); 1 / 0").value.model_dump(mode="json")
    late = episode(thinker, reach(horizon=2), "time.sleep(0.2); 1 / 0").value.model_dump(mode="json")
    assert (early["status"], late["status"]) == ("policy_error", "completed")


def test_slow_simulator_costs_the_policy_no_ticks(thinker):
    # Charged to the policy, these four steps would miss 24 ticks.
    row = episode(
        thinker, reach(horizon=4, step_delay=0.3), "[app.Robot.step([1, 0]) for _ in range(4)]"
    ).value.model_dump(mode="json")
    assert row["missed_ticks"] < 3
