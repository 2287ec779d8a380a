"""A stranger's plugin, really installed into a Python of its own, is found and stays unreadable."""

import json
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.command import GOOD_POLICY, PLUGINS, cell_outputs, cells, command, record

pytestmark = pytest.mark.slow

PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "stranger"
version = "1.0"
[project.entry-points."dimos.evaluations"]
reach = "reach_benchmark:BENCHMARK"
broken = "reach_broken:BENCHMARK"
[tool.hatch.build.targets.wheel]
include = ["reach_*.py"]
"""
PROBE = """
import glob, importlib, os, sys
def leaks():
    found = set()
    for folder in [*sys.path, {project!r}]:
        for path in glob.glob(folder + "/reach_*") + glob.glob(folder + "/__pycache__/reach_*") + [folder + "/reach_world.py"]:
            try:
                open(path, "rb").close()
                found.add(os.path.basename(path).split(".")[0])
            except OSError:
                pass
    return sorted(found & {{"reach_world", "reach_oracle"}})
"""


@pytest.fixture(scope="module", params=["wheel", "editable"])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    project = shutil.copytree(PLUGINS, folder / "project", ignore=shutil.ignore_patterns("__pycache__"))
    (project / "pyproject.toml").write_text(PROJECT)
    (project / "reach_oracle.py").write_text("ANSWER = 42\n")
    (project / "reach_broken.py").write_text("import a_missing_simulator\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    site, python = next((folder / "venv").glob("lib/*/site-packages")), folder / "venv/bin/python"
    (site / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    install = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--offline",
        "--no-cache",
        "--no-build-isolation",
    ]
    source = ["--editable", project] if request.param == "editable" else [project]
    subprocess.run(
        [*install, "--compile-bytecode", "--python", python, *source], check=True, capture_output=True
    )
    return python, project


def test_broken_plugin_is_listed_as_such_and_breaks_no_other(installed, tmp_path):
    python, _ = installed
    listed = {
        each["name"]: each for each in json.loads(command("eval", "list", "--json", python=python).stdout)
    }
    assert [listed[name]["kind"] for name in ("broken", "reach", "tabletop")] == [
        "broken",
        "benchmark",
        "benchmark",
    ]
    assert "a_missing_simulator" in listed["broken"]["detail"]
    assert (
        "could not be loaded"
        in command("eval", "run", "broken", "--output", tmp_path, python=python, expect=2).stderr
    )


@pytest.mark.parametrize(
    ("isolation", "leaks"), [("sandbox", []), ("process", ["reach_oracle", "reach_world"])]
)
def test_no_module_of_the_plugin_can_be_read(installed, isolation, leaks, tmp_path):
    (python, project), run = installed, tmp_path / "run"
    policy = GOOD_POLICY.replace("    app", "    print(leaks())\n    app")
    script = cells(
        tmp_path,
        PROBE.format(project=str(project)) + "leaks()",
        f"{policy}trial = submit_policy(policy)",
        "print(trial.read_logs('policy')[0]['event'])",
    )
    flags = ["--task", "near", "--seeds", "0", "--workers", 1, "--isolation", isolation]
    command("eval", "run", "reach", "--output", run, *flags, *script, python=python)
    assert cell_outputs(run)[::2] == [str(leaks)] * 2
    assert record(run)["score"]["success_rate"] == 1
