import hashlib
import json
import shutil

import numpy as np
import pytest

from dimos_policy import Refused, api
from dimos_policy.evaluations.policies.scoring import score_run
from dimos_policy.review.run import read_run
from dimos_policy.store.action_log import load_action_log
from tests.support.command import ROOT, command, invoke
from tests.support.runs import benchmark_beside, digests, edit_json, edit_row

EPISODE = "tasks/near/0/episodes"


def verify(run, **options):
    return api.verify(run, workers=1, quiet=True, **{"benchmark": benchmark_beside(run), **options})


def verify_command(run, *flags, expect):
    return invoke(
        "verify", run, "--benchmark", benchmark_beside(run), "--workers", 1, *flags, expect=expect
    ).stdout


def change_action(run, seed, by):
    path = run / EPISODE / str(seed) / "actions.npz"
    log = load_action_log(path)
    log.actions[-1] += by
    path.write_bytes(log.dump())
    return hashlib.sha256(path.read_bytes()).hexdigest()


def forge_success(run, seed):
    """Every file agrees with every other, so only the simulator can tell."""
    edit_row(run, seed, journal=True, success=True)
    score = score_run(read_run(run).episodes, {"near": 8}).model_dump(mode="json")
    edit_json(run / "run.json", lambda record: record.update(score=score))


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def drop_line(path, index):
    lines = path.read_text().splitlines(keepends=True)
    del lines[index]
    path.write_text("".join(lines))


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def reseal(run):
    policy = run / "tasks/near/0/artifact/policy.py"
    replace_in(policy, "approach(2)", "approach(3)")
    digest = hashlib.sha256(policy.read_bytes()).hexdigest()
    edit_json(
        policy.with_name("manifest.json"), lambda manifest: manifest["files"].update({"policy.py": digest})
    )


def unmark(record):
    record["agent"]["scripted"] = False


def edit_record(change):
    return lambda run: edit_json(run / "run.json", change)


def respecify(run, name=None, **config):
    """In the journal too, so that the two agree."""
    for file in (run / "run.json", run / "journal.jsonl"):
        text = file.read_text()
        records = [json.loads(each) for each in ([text] if file.suffix == ".json" else text.splitlines())]
        for record in records:
            holder = record["data"] if record.get("kind") == "run" else record
            if specification := holder.get("specification"):
                specification["evaluation"]["config"].update(config)
                specification["evaluation"]["name"] = name or specification["evaluation"]["name"]
        file.write_text("".join(json.dumps(record) + "\n" for record in records))


def hide_option(run):
    respecify(run, step_delay=0)
    edit_json(run / "run.json", lambda record: record["protocol"].update(options={"step_delay": 0}))


def append(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


DAMAGE = {
    "a dropped task": (lambda run: respecify(run, tasks=["near", "far"]), "disagree on tasks/far/0"),
    "a dropped repeat": (lambda run: respecify(run, repeats=2), "disagree on tasks/near/1"),
    "no policies": (edit_record(lambda record: record.update(policies=[])), "run.json lacks its score"),
    "an unmarked option": (hide_option, "leaves out a departure from the protocol: option step_delay"),
    "an unstated option": (lambda run: respecify(run, step_delay=0), "gives options.step_delay as None"),
    "unmarked trials": (lambda run: respecify(run, max_trials=9), "protocol: 9 debug trials"),
    "another cost": (edit_record(lambda record: record["cost"].update(cost_usd=1)), "cost.cost_usd as 1"),
    "a reward that is no number": (lambda run: edit_row(run, 0, reward=float("nan")), "line 3 is damaged"),
    "a misshapen journal entry": (
        lambda run: append(run / "journal.jsonl", '{"kind": "episode", "key": "", "data": 3}'),
        "journal.jsonl holds a damaged entry",
    ),
    "a flipped success": (lambda run: edit_row(run, 3, success=True), "near, seed 3 gives success as True"),
    "a dropped row": (lambda run: drop_line(run / "episodes.jsonl", 5), "no row for near, repeat 0, seed 3"),
    "a dropped debug trial": (lambda run: drop_line(run / "episodes.jsonl", 0), "debug seed 1000"),
    "a changed action": (lambda run: change_action(run, 4, 1e-9), f"{EPISODE}/4/actions.npz has changed"),
    "a cut action log": (lambda run: cut(run / EPISODE / "2/actions.npz"), "2/actions.npz is not a whole"),
    "a lost action log": (lambda run: shutil.rmtree(run / EPISODE / "2"), "2/actions.npz is missing"),
    "a changed policy": (
        lambda run: replace_in(run / "tasks/near/0/artifact/policy.py", "approach(2)", "approach(3)"),
        "artifact/policy.py has changed",
    ),
    "a policy changed with its manifest": (reseal, "artifact is not the policy"),
    "a changed submission": (
        lambda run: replace_in(run / "tasks/near/0/submissions/1/policy.py", "pass", "return"),
        "submissions/1/policy.py has changed",
    ),
    "a raised total": (
        lambda run: edit_json(run / "run.json", lambda record: record["score"].update(successes=8)),
        "run.json gives score.successes as 8",
    ),
    "a narrowed interval": (
        lambda run: edit_json(run / "run.json", lambda record: record["score"].update(ci95=[0.3, 0.4])),
        "run.json gives score.ci95[0] as 0.3",
    ),
    "a removed mark": (lambda run: edit_json(run / "run.json", unmark), "agent.scripted as False"),
    "cut rows": (lambda run: cut(run / "episodes.jsonl"), "episodes.jsonl: line 10 is damaged"),
    "a cut record": (lambda run: cut(run / "run.json"), "run.json"),
    "a lost journal": (lambda run: (run / "journal.jsonl").unlink(), "journal.jsonl cannot be read"),
    "newer rows": (
        lambda run: edit_row(run, 0, schema_version="2.0"),
        "episodes.jsonl has schema_version '2.0'",
    ),
}


@pytest.mark.slow
def test_a_moved_run_is_identical_and_stays_as_it_was(copied):
    before = digests(copied)
    result = verify(copied, rerun=True)
    assert (result.verdict, result.resimulated, result.rerun, result.drift) == ("identical", 10, 8, ())
    assert result.score == "3/8, off-protocol, scripted"
    assert digests(copied) == before


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named(copied, name):
    damage, words = DAMAGE[name]
    damage(copied)
    result = verify(copied)
    assert not result
    assert words in result.first_difference


@pytest.mark.slow
def test_a_success_forged_in_every_file_is_found_by_simulating(copied):
    forge_success(copied, 3)
    result = json.loads(verify_command(copied, "--json", expect=1))
    assert (result["verdict"], result["different_outcomes"], result["score"]) == ("different", 1, None)
    assert (
        result["first_difference"]
        == "near, seed 3: success is recorded as True, and its action log gives False."
    )


@pytest.mark.slow
def test_different_bits_with_nothing_to_explain_them_do_not_verify(copied):
    edit_row(copied, 3, journal=True, actions_sha256=change_action(copied, 3, 1e-9))
    result = verify(copied)
    assert (result.verdict, result.different_outcomes, result.different_bits) == ("different", 0, 1)
    assert "near, seed 3: final_state_sha256" in result.first_difference


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gain", "exit_code", "headline"), [("0.10000000000001", 0, "SAME OUTCOMES"), ("0.05", 1, "DIFFERENT")]
)
def test_another_version_of_the_world_is_named_and_judged_by_outcomes(copied, gain, exit_code, headline):
    replace_in(copied.parent / "reach_world.py", "0.1 * action", f"{gain} * action")
    printed = verify_command(copied, expect=exit_code)
    assert printed.startswith(headline)
    assert "Drift: world was" in printed


@pytest.mark.slow
def test_a_success_that_another_version_gives_a_tick_later_is_the_same_outcome(copied):
    world = copied.parent / "reach_world.py"
    replace_in(world, "0.1 * action", "0.10000000000001 * action\n        self.still = not action.any()")
    replace_in(world, "success=distance < 0.05", "success=distance < 0.05 and self.still")
    assert verify(copied).verdict == "same_outcomes"


@pytest.mark.slow
def test_a_rerun_is_identical_though_another_python_packed_the_same_actions_differently(copied):
    path = copied / EPISODE / "0/actions.npz"
    np.savez_compressed(path, **dict(np.load(path)))
    edit_row(copied, 0, journal=True, actions_sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    assert verify(copied, rerun=True).verdict == "identical"


@pytest.mark.slow
def test_only_a_rerun_finds_that_the_policy_no_longer_gives_these_actions(copied):
    replace_in(copied.parent / "reach_skills.py", "10 * self.robot", "-10 * self.robot")
    assert verify(copied).verdict == "identical"
    result = verify(copied, rerun=True)
    assert (result.verdict, result.different_outcomes) == ("different", 3)
    assert "running the policy again gives False" in result.first_difference


@pytest.mark.slow
def test_a_run_moved_away_from_its_benchmark_asks_for_it(explored, tmp_path):
    run = shutil.copytree(explored, tmp_path / "run")
    with pytest.raises(Refused, match="Name it with --benchmark"):
        verify(run, benchmark=None)
    with pytest.raises(Refused, match="is a run of reach, and tabletop is tabletop"):
        verify(run, benchmark="tabletop")
    assert verify(run, benchmark=f"{explored.parent}/reach_benchmark.py:BENCHMARK").verdict == "identical"


@pytest.mark.parametrize("target", ["sent.py:BENCHMARK", "sent:BENCHMARK", "sent", "spec.json", None])
def test_a_benchmark_that_only_the_run_names_is_never_imported(copied, monkeypatch, target):
    ran = copied.parent / "ran"
    for file in (copied / "sent.py", copied.parent / "reach_benchmark.py"):
        file.write_text(f"open({str(ran)!r}, 'w').close()")
    (copied / "spec.json").write_text('{"evaluation": {"name": "sent.py:BENCHMARK"}}')
    (copied / "report.html").unlink()
    respecify(copied, target)
    monkeypatch.chdir(copied)
    with pytest.raises(Refused, match="which you have not run here"):
        verify(copied, benchmark=None)
    assert "Name it with --benchmark" in api.report(copied, quiet=True).read_text()
    api.compare(copied, copied)
    assert not ran.exists()


def test_an_installed_benchmark_gets_no_path_and_no_other_task_from_a_run(copied):
    def rename(record):
        record["specification"]["evaluation"]["name"] = record["protocol"]["benchmark"] = "libero"

    edit_json(copied / "run.json", rename)
    with pytest.raises(Refused, match="Unknown libero task 'near'"):
        api.report(copied, videos="near:0")
    edit_json(
        copied / "run.json", lambda record: record["protocol"].update(options={"bddl_dir": "run/tasks"})
    )
    with pytest.raises(Refused, match=r"with the options .'bddl_dir': 'run/tasks'., which you have not run"):
        api.report(copied, videos="near:0")


def replay_and_move(folder, artifact, seeds, **config):
    run = api.replay(artifact, folder / "run", seeds=seeds, config=config, workers=1, quiet=True)
    assert "data:video/webm" in (run.path / "report.html").read_text()
    assert '"exact":true' in (run.path / "report.html").read_text()
    return run.path.rename(folder / "moved")


@pytest.mark.slow
def test_tabletop_verifies_after_a_move_and_on_other_numerical_kernels(tmp_path):
    run = replay_and_move(tmp_path, ROOT / "artifacts/tabletop/lift", 0)
    assert verify(run, rerun=True, benchmark=None).verdict == "identical"
    printed = command("verify", run, "--workers", 1, env={"OPENBLAS_CORETYPE": "Nehalem"}).stdout
    assert "is Nehalem here" in printed
    assert "Score: 1/1" in printed


@pytest.mark.libero
@pytest.mark.release
def test_libero_verifies_after_a_move(tmp_path):
    run = replay_and_move(tmp_path, ROOT / "artifacts/libero/libero_object/0", 0, horizon=5)
    result = verify(run, benchmark=None)
    assert (result.verdict, result.resimulated) == ("identical", 1)
    assert "off-protocol" in result.score


@pytest.mark.slow
def test_a_file_that_only_an_episode_reads_is_named_when_it_differs(copied):
    gain, world = copied.parent / "gain.txt", copied.parent / "reach_world.py"
    replace_in(world, "0.1 * action", "float(open(os.path.dirname(__file__) + '/gain.txt').read()) * action")
    runs = []
    for text in ("0.1", "0.10000000000001"):
        gain.write_text(text)
        runs.append(api.replay(copied, copied.with_name(text), seeds=2, workers=1, quiet=True))
    result = verify(runs[0].path)
    assert (result.verdict, result.drift) == ("same_outcomes", ("gain.txt has changed",))
    assert "The runs differ in the file gain.txt." in api.compare(*runs).notes
