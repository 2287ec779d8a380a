"""What the digest of a world or a blueprint covers, from real templates."""

import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import dimos_policy
import dimos_runtime
import dimos_scorers
from dimos_policy import Benchmark
from dimos_policy.episode.source import locate
from dimos_policy.evaluations.policies.benchmark import make_task
from dimos_policy.jobs.template import Template
from dimos_policy.store.files import sha256
from tests.support.changing import GOALS, edit, write_plugin
from tests.support.command import PLUGINS
from tests.support.episodes import task_of

pytestmark = pytest.mark.slow

OUR_DIGESTS = """
from dimos_policy.episode.survey import survey
from dimos_policy.evaluations.policies.benchmark import make_task
from dimos_policy.evaluations.target import resolve
versions = survey(make_task(resolve("tabletop").subject, "lift", {}, None), ()).value.versions
print(versions["world"], versions["blueprint"])
"""


def digest(recipe):
    with contextlib.closing(Template(recipe)) as template:
        return template.digest


def line(folder):
    return task_of(f"{folder}/line.py:BENCHMARK", "a")


def world_digest(folder, reference="world:Line"):
    return digest(replace(line(folder), world=locate(reference, folder, "world")).world_recipe())


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("goal", ["own source", "sibling", "late import", "data", "MuJoCo include"])
def test_digest_follows_the_file_that_holds_the_goal(goal, tmp_path):
    file = write_plugin(tmp_path, goal)
    before = world_digest(tmp_path)
    edit(file)
    assert world_digest(tmp_path) != before


def test_digest_ignores_the_folder_and_what_is_not_loaded_or_is_written(tmp_path):
    diary = "open(HERE / 'diary', 'a').write(str(os.getpid())); (HERE / 'diary').read_text()"
    for name in ("one", "two"):
        write_plugin(tmp_path / name, build=diary)
    for name in {file for file, _ in GOALS.values()} - {"rule.py", "world.py"}:
        edit(tmp_path / "two" / name)
    edit(tmp_path / "two/gait.py", "1.0", "2.0")
    assert world_digest(tmp_path / "one") == world_digest(tmp_path / "two")


def test_data_outside_the_plugins_folder_counts_whatever_tmpdir_is(tmp_path, monkeypatch):
    write_plugin(tmp_path / "plugin", build="(HERE / '../states.txt').read_text()")
    (tmp_path / "states.txt").write_text("9.0")
    before = world_digest(tmp_path / "plugin")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert world_digest(tmp_path / "plugin") == before
    edit(tmp_path / "states.txt")
    assert world_digest(tmp_path / "plugin") != before


def test_class_has_one_digest_under_every_import_name_and_another_class_has_another(tmp_path):
    write_plugin(tmp_path)
    with (tmp_path / "world.py").open("a") as file:
        file.write("class Other(Line): pass\n")
    (tmp_path / "alias.py").write_text("from world import Line as Renamed, Other\n")
    names = ("world:Line", "world.py:Line", "alias:Renamed", "alias:Other")
    digests = [world_digest(tmp_path, name) for name in names]
    assert digests[0] == digests[1] == digests[2] != digests[3]


def test_stale_bytecode_is_not_run_under_the_digest_of_its_source(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    file = write_plugin(tmp_path, build="self.spec = WorldSpec(str(rule.GOAL), [-1], [1], 10, 20)")
    world_digest(tmp_path)
    assert list(tmp_path.glob("__pycache__/rule.*.pyc"))
    status = file.stat()
    edit(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with contextlib.closing(Template(line(tmp_path).world_recipe())) as template:
        assert template.description["spec"].instruction == "1.0"


def test_plugin_has_one_digest_loose_and_installed_in_the_worlds_own_python(tmp_path):
    write_plugin(tmp_path / "loose")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    (site / "numpy.pth").write_text(next(entry for entry in sys.path if entry.endswith("site-packages")))
    for name in ("world.py", "rule.py"):
        shutil.copy(tmp_path / "loose" / name, site)
    (site / "line-1.dist-info").mkdir()
    (site / "line-1.dist-info/RECORD").write_text("world.py,,\nrule.py,,\n")
    benchmark = Benchmark("line", "world:Line", ["a"], world_python=tmp_path / "venv/bin/python")
    task = make_task(benchmark, "a", {}, None)
    assert task.world.location is None
    before = digest(task.world_recipe())
    edit(site / "rule.py")
    assert digest(task.world_recipe()) != before == world_digest(tmp_path / "loose")


def test_our_digests_follow_the_files_that_decide_a_score_in_any_install(tmp_path):
    site = tmp_path / "site-packages"
    for package in (dimos_policy, dimos_runtime, dimos_scorers):
        shutil.copytree(Path(package.__file__).parent, site / package.__name__)

    def digests(*edited, path=site):
        for name in edited:
            with (site / name).open("a") as file:
                file.write("EDITED = True\n")
        environment = os.environ | {"PYTHONPATH": str(path)}
        program = [sys.executable, "-c", OUR_DIGESTS]
        return subprocess.check_output(program, env=environment, cwd=tmp_path, text=True).split()

    world, blueprint = digests(path="")
    assert digests("dimos_runtime/robots/dimos/rest.py") == [world, blueprint]
    edits = ("dimos_scorers/worlds/raycast.py", "dimos_scorers/server/referee.py")
    first, second, third = map(digests, [*edits, "dimos_runtime/blueprint/stock.py"])
    assert len({world, first[0], second[0]}) == 3
    assert first[1] == second[1] == blueprint != third[1]


@pytest.mark.dimos
def test_dimos_blueprint_is_digested_in_its_own_python(tmp_path):
    for name in ("dimos_plugin", "plugins"):
        shutil.copytree(PLUGINS.with_name(name), tmp_path / name)
    task = task_of(f"{tmp_path}/dimos_plugin/rover_benchmark.py:BENCHMARK")
    with contextlib.closing(Template(task.blueprint_recipe())) as template:
        assert template.digest
        loaded = {each.name: each.sha256 for each in template.files.loaded().files}
        assert template.files.build.files == ["rover.py"]
    assert loaded["rover.py"] == sha256((tmp_path / "dimos_plugin/rover.py").read_bytes())
    assert "dimos_runtime/robots/dimos/rest.py" in loaded


@pytest.mark.libero
@pytest.mark.release
def test_libero_has_one_digest_under_both_its_names():
    task = task_of("libero", "libero_goal/3")
    short = replace(task, world=locate("dimos_scorers:Libero", None, "world"))
    assert task.world.target != short.world.target
    assert digest(task.world_recipe()) == digest(short.world_recipe())
