"""Free-form evaluations through the command line, with the scripted agent."""

import json
import shutil
from types import SimpleNamespace

import pytest

from dimos_policy.evaluations.target import resolve
from tests.support.command import (
    GOOD_POLICY,
    IDLE_POLICY,
    PLUGINS,
    ROOT,
    cell_outputs,
    cells,
    command,
    invoke,
    record,
)

PEEK = """
import pathlib, sys
site = next(path for path in map(pathlib.Path, sys.path) if (path / "open_to_all.py").exists())
for name in ("open_to_all.py", "vendor/__init__.py", "vendor/evals.py"):
    try:
        print(name, "read", len((site / name).read_text()))
    except OSError as error:
        print(name, type(error).__name__)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The evaluations as an installed package, which the sandbox could read if it were not hidden."""
    folder = tmp_path_factory.mktemp("installed") / "site-packages"
    (folder / "vendor").mkdir(parents=True)
    (folder / "vendor" / "__init__.py").touch()
    shutil.copy(ROOT / "tests/support/free_evaluations.py", folder / "vendor" / "evals.py")
    for name in ("reach_world.py", "reach_skills.py"):
        shutil.copy(PLUGINS / name, folder)
    (folder / "open_to_all.py").write_text("pass")
    return folder


@pytest.fixture
def evaluate(site, tmp_path):
    def run(target, *flags, codes=("pass",), expect=0, **env):
        arguments = [
            "eval",
            "run",
            target,
            "--output",
            tmp_path / "run",
            "--workers",
            1,
            *cells(tmp_path, *codes),
        ]
        return command(*arguments, *flags, expect=expect, env={"PYTHONPATH": str(site), **env})

    return run


@pytest.fixture
def echo(site, tmp_path):
    """It starts no sandbox, so it need not be installed."""

    def run(*flags, target=f"{site}/vendor/evals.py:ECHO", expect=0):
        agent = cells(tmp_path, "pass")
        return invoke("eval", "run", target, "--output", tmp_path / "run", *agent, *flags, expect=expect)

    return run


@pytest.fixture(scope="module")
def resumed(site, tmp_path_factory):
    """A run whose evaluation raises half way, and is then resumed: first as a changed one, then as it was."""
    folder = tmp_path_factory.mktemp("resumed")
    submit = "print(submit_policy(policy))"
    agent = cells(folder, PEEK, IDLE_POLICY + submit, GOOD_POLICY + submit, submit)
    arguments = [
        "eval",
        "run",
        "vendor.evals:REACHING",
        "--output",
        folder / "run",
        "--workers",
        1,
        "--resume",
        *agent,
    ]
    records, written = [], []
    for expect, env in ((1, {"CRASH_AT": "1"}), (1, {"TASK_INPUT": "Avoid the target."}), (0, {})):
        command(*arguments, expect=expect, env={"PYTHONPATH": str(site), **env})
        records.append(record(folder / "run"))
        logs = (folder / "run" / "executions").glob("*/log.jsonl")
        written.append({log.parent.name: log.stat().st_mtime_ns for log in logs})
    return SimpleNamespace(path=folder / "run", records=records, written=written)


@pytest.mark.slow
def test_evaluation_explores_and_executes(resumed):
    result = resumed.records[-1]
    assert (result["kind"], result["status"], result["error"]) == ("evaluation", "completed", None)
    assert result["report"]["native_result"] == {
        "status": "valid",
        "trials": [False, True],
        "heldout": [["execution-3", "completed", True], ["execution-4", "completed", True]],
    }
    assert "All 2 trials are spent" in cell_outputs(resumed.path)[3]
    assert "approach" in (resumed.path / "tasks/near/0/artifact/policy.py").read_text()


@pytest.mark.slow
def test_evaluation_that_raises_is_published_as_failed_with_no_report(resumed):
    failed = resumed.records[0]
    assert (failed["status"], failed["error"], failed["report"]) == (
        "failed",
        "RuntimeError: the scorer fell over",
        None,
    )


@pytest.mark.slow
def test_resume_redoes_only_what_is_missing(resumed):
    before, _, after = resumed.written
    assert sorted(before) == ["1", "2", "3"]
    assert after == {**before, "4": after["4"]}
    assert resumed.records[0]["explorations"] == resumed.records[-1]["explorations"]


@pytest.mark.slow
def test_resume_does_not_pass_an_old_exploration_off_as_that_of_another_task(resumed):
    assert "Exploration 1 was started with another task" in resumed.records[1]["error"]


@pytest.mark.slow
def test_evaluations_own_package_is_hidden_from_the_sandbox(resumed):
    assert cell_outputs(resumed.path)[0].splitlines()[:3] == [
        "open_to_all.py read 4",
        "vendor/__init__.py PermissionError",
        "vendor/evals.py PermissionError",
    ]


@pytest.mark.slow
def test_infrastructure_error_that_the_evaluation_swallows_fails_the_run(resumed, evaluate, tmp_path):
    policy = [
        str(resumed.path / "tasks/near/0/artifact/policy.py"),
        resumed.records[-1]["explorations"][0]["policy_sha256"],
    ]
    evaluate("vendor.evals:CARELESS", "--set", f"evaluation.policy={json.dumps(policy)}", expect=1)
    result = record(tmp_path / "run")
    assert (result["status"], result["report"]["native_result"]) == ("failed", "infrastructure_error")
    assert result["error"].startswith("Infrastructure failed: The world")


@pytest.mark.slow
def test_callback_that_raises_fails_the_run_and_tells_the_agent_nothing(evaluate, tmp_path):
    codes = [GOOD_POLICY + "submit_policy(policy)"]
    evaluate("vendor.evals:REACHING", "--set", "evaluation.mode=broken callback", codes=codes, expect=1)
    assert "submit_debug_trial raised KeyError" in record(tmp_path / "run")["error"]
    assert not any("secret" in output for output in cell_outputs(tmp_path / "run"))


@pytest.mark.slow
def test_agent_that_freezes_nothing_gives_an_invalid_exploration_and_a_completed_run(evaluate, tmp_path):
    evaluate("vendor.evals:REACHING")
    assert record(tmp_path / "run")["report"]["native_result"] == {
        "status": "invalid",
        "trials": [],
        "heldout": [],
    }


def test_spec_names_a_file_beside_it_and_configures_the_evaluation(echo, site, tmp_path):
    (tmp_path / "specs").mkdir()
    shutil.copy(site / "vendor" / "evals.py", tmp_path / "specs")
    spec = {"schema_version": "1.0", "evaluation": {"name": "evals.py:ECHO", "config": {"seeds": [4, 5, 6]}}}
    (tmp_path / "specs" / "spec.json").write_text(json.dumps(spec))
    assert "Seeds: 3" in echo(target=tmp_path / "specs" / "spec.json").stdout
    result = record(tmp_path / "run")
    assert result["report"]["native_result"] == {"spec_dir": str(tmp_path / "specs")}
    assert (tmp_path / "run" / "notes.txt").read_text() == result["run_id"]


@pytest.mark.parametrize(
    "target", ["echo", "vendor-evals.echo", "echoing:ECHO", "echoing:Echo", "echoing.py:ECHO"]
)
def test_each_kind_of_target_names_the_evaluation(target, site, tmp_path, monkeypatch):
    shutil.copy(site / "vendor" / "evals.py", tmp_path / "echoing.py")
    (metadata := tmp_path / "Vendor_Evals-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: Vendor_Evals\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[dimos.evaluations]\necho = echoing:ECHO\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert resolve(target).subject.name == "echo"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "error"),
    [
        ("exit", "echo.run() exited with 0."),
        ("no report", "echo.run() must return an EvaluationReport."),
        ("absent.txt", "The report names absent.txt, which is not in context.workspace."),
    ],
)
def test_evaluation_that_gives_no_whole_report_fails_the_run(echo, tmp_path, mode, error):
    echo("--set", f"evaluation.mode={mode}", expect=1)
    assert record(tmp_path / "run")["error"] == error


def test_unknown_configuration_key_is_refused_with_the_right_ones(echo, tmp_path):
    done = echo("--set", "evaluation.seed=1", expect=2)
    assert "seed: unknown key. Choose from: seeds, mode, policy." in done.stderr
    assert not (tmp_path / "run").exists()
