"""A world that the cache describes: the same answers as when it is built, and out of a policy's reach."""

import json
import os
import sys
from dataclasses import replace

import pytest

import dimos_policy as dp
from dimos_policy.episode.survey import survey
from dimos_policy.episode.world import open_world
from dimos_policy.errors import Refused
from dimos_policy.jobs.job import CodeChanged
from dimos_policy.jobs.ledger import Ledger
from dimos_policy.jobs.template_cache import loaded_by_templates, release_templates
from dimos_policy.store.conditions import Conditions
from tests.support import tutorial
from tests.support.changing import POLICY, edit, write_plugin
from tests.support.command import invoke
from tests.support.episodes import body, play, task_of

pytestmark = pytest.mark.slow

COUNT = "os.system(f'echo >> {HERE}/builds')"
CACHED = """
from dimos_scorers import cached
def read_goal():
    os.system(f"echo >> {HERE}/compiles")
    return importlib.import_module("RULE".lower()).GOAL * float((HERE / "goal.txt").read_text()) / 9
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("DIMOS_POLICY_WORLD_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    release_templates()
    loaded_by_templates()


class Plugin:
    def __init__(self, folder, goal="sibling", declared=True, build="", **parts):
        self.folder, self.target = folder, f"{folder}/line.py:BENCHMARK"
        self.goal = write_plugin(folder, goal, build=f"{COUNT}; {build}", **parts)
        if declared:
            edit(folder / "world.py", "class Line(World):", "class Line(World):\n    cacheable = True")

    def count(self, name="builds"):
        return len((self.folder / name).read_text())

    def survey(self, seeds=(), spot=(), ledger=None, **changes):
        """As a new command would."""
        release_templates()
        with (ledger or Ledger()).holding_templates():
            return survey(replace(task_of(self.target, "a"), **changes), seeds, spot).value


def same(survey):
    return replace(survey, worker_bytes=0)


def test_a_described_world_is_not_built_again_and_gives_the_same_answers(tmp_path):
    plugin, ledgers = Plugin(tmp_path / "plugin"), [Ledger(), Ledger()]
    cold, warm = (plugin.survey([1, 2], ledger=ledger) for ledger in ledgers)
    assert plugin.count() == 1
    assert same(cold) == same(warm)
    assert len(set(warm.scenes.values())) == 2
    assert ledgers[0].digests() == ledgers[1].digests()
    assert cold.versions["world"] in ledgers[1].digests().values()

    assert list(plugin.survey([2], spot=[1, 3]).scenes) == [2, 1]
    assert plugin.count() == 1
    assert list(plugin.survey([4], spot=[3]).scenes) == [4, 3]
    assert list(plugin.survey([1, 2, 3, 4]).scenes) == [1, 2, 3, 4]
    assert plugin.count() == 2


def test_a_world_that_the_cache_described_is_not_counted_in_a_later_command(tmp_path):
    plugin, ledger = Plugin(tmp_path / "plugin"), Ledger()
    plugin.survey()
    survey(task_of(plugin.target, "a"), ())
    release_templates()
    with ledger.holding_templates():
        pass
    assert ledger.digests() == {}


def test_a_world_that_has_not_said_so_itself_is_always_built(tmp_path, cache):
    plugin = Plugin(tmp_path / "plugin")
    with (plugin.folder / "world.py").open("a") as file:
        file.write("\nclass Line(Line):\n    pass\n")
    plugin.survey(), plugin.survey()
    assert (plugin.count(), cache.exists()) == (2, False)


def test_a_changed_module_model_option_task_or_package_is_noticed(tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (site / "library.py").write_text("WORD = 'Go.'")
    sys.path.append(str(site))
    build = (
        "mujoco.MjModel.from_xml_path(str(HERE / 'scene.xml')); self.spec = replace(self.spec, notes=WORD)"
    )
    top = "import rule, mujoco; from dataclasses import replace; from library import WORD"
    plugin = Plugin(tmp_path / "plugin", build=build, top=top)
    edit(plugin.folder / "world.py", "task):", "task, size=1):")
    digests = [plugin.survey().versions["world"]]
    for name in ("rule.py", "parts/goal.xml"):
        edit(plugin.folder / name)
        digests.append(plugin.survey().versions["world"])
    assert (len(set(digests)), plugin.count()) == (3, 3)

    edit(site / "library.py", "Go.", "Stop.")
    assert plugin.survey().spec.notes == "Stop."
    (site / "library-2.0.dist-info").mkdir()
    plugin.survey(), plugin.survey(options={"size": 2}), plugin.survey(name="b")
    assert plugin.count() == 7
    (plugin.folder / "output").mkdir()
    plugin.survey(), plugin.survey(options={"size": 2})
    assert plugin.count() == 7
    with pytest.raises(Refused, match="fast"):
        plugin.survey(conditions=Conditions(renderer="fast"))


def test_a_run_is_held_to_the_files_of_a_world_that_was_only_described(tmp_path):
    plugin, ledger = Plugin(tmp_path / "plugin"), Ledger()
    plugin.survey()
    plugin.survey(ledger=ledger)
    assert plugin.count() == 1
    edit(plugin.goal)
    with pytest.raises(CodeChanged, match=r"rule\.py has changed"), ledger.holding_templates():  # noqa: SIM117
        with open_world(task_of(plugin.target, "a"), 0):
            pass


def test_a_file_that_only_a_reset_reads_is_listed_every_time(tmp_path):
    plugin, ledgers = Plugin(tmp_path / "plugin", "late data"), [Ledger(), Ledger()]
    for ledger in ledgers:
        plugin.survey([0], ledger=ledger)
    assert [list(ledger.late_files()) for ledger in ledgers] == [["goal.txt"], ["goal.txt"]]


def test_a_digest_covers_what_a_cached_function_read_even_when_it_does_not_run(tmp_path):
    plugin = Plugin(tmp_path / "plugin", "own source", False, "self.goal = cached(read_goal)", top=CACHED)
    cold, warm = plugin.survey(), plugin.survey()
    assert (plugin.count(), plugin.count("compiles")) == (2, 1)
    assert cold.versions == warm.versions
    digests = {cold.versions["world"]}
    for name in ("goal.txt", "rule.py"):
        edit(plugin.folder / name)
        digests.add(plugin.survey().versions["world"])
    assert (len(digests), plugin.count("compiles")) == (3, 3)


def test_a_copy_of_a_plugin_reads_its_own_files(tmp_path):
    build = "self.spec = WorldSpec(str(cached(read_goal)), [-1], [1], control_hz=10, horizon=20)"
    one, two = (Plugin(tmp_path / name, "own source", build=build, top=CACHED) for name in ("one", "two"))
    edit(two.folder / "goal.txt")
    assert [each.survey().spec.instruction for each in (one, two)] == ["9.0", "1.0"]


def test_freeze_api_and_a_dry_run_build_no_described_world_and_a_damaged_entry_is_rebuilt(tmp_path, cache):
    plugin, manifests = Plugin(tmp_path / "plugin"), []
    (tmp_path / "policy.py").write_text(f"from dimos_runtime import Dimos\n{POLICY}")
    for name in ("cold", "warm"):
        invoke(
            "freeze", "policy.py", "--benchmark", plugin.target, "--task", "a", "--output", name, cwd=tmp_path
        )
        manifests.append(json.loads((tmp_path / name / "manifest.json").read_text()))
    assert manifests[0] == manifests[1]
    assert manifests[1]["debug_scenes"]
    (tmp_path / "cells.py").write_text("pass")
    script = {"agent": "script", "agent_settings": {"cells": str(tmp_path / "cells.py")}}
    dp.plan(plugin.target, tmp_path / "run", tasks="a", workers=1, **script)
    assert "walk" in dp.policy_api(plugin.target, task="a")
    assert plugin.count() == 1

    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"Go right.", b"Go wrong."))
    assert plugin.survey().spec.instruction == "Go right."
    assert plugin.count() == 2


def test_the_manuals_example_is_described_and_its_model_is_cached(tmp_path, cache):
    (tmp_path / "push_world.py").write_text(tutorial.files("Start quickly")["push_world.py"])
    ball = '<body pos="0 0 1"><freejoint/><geom size="0.1"/></body><geom type="plane" size="1 1 1"/>'
    (tmp_path / "ball.xml").write_text(f"<mujoco><worldbody>{ball}</worldbody></mujoco>")
    (tmp_path / "push.py").write_text(
        "from dimos_policy import Benchmark\nBENCHMARK = Benchmark('push', 'push_world:Push', ['ball'])"
    )
    task = task_of(f"{tmp_path}/push.py:BENCHMARK", "ball")
    cold = survey(task, [3]).value
    assert len(list(cache.glob("*.entry"))) == 2
    release_templates()
    played = play(body("while True: app.Robot.step([1.0])"), task, seed=3)
    assert (played.outcome[1], played.row["initial_state_sha256"]) == (True, cold.scenes[3])


@pytest.mark.parametrize("place", ["elsewhere", "site-packages"])
def test_a_policy_can_neither_read_nor_write_the_cache(place, tmp_path, monkeypatch):
    """Even where it lies among the installed packages, which a policy may read."""
    (site := tmp_path / "site-packages").mkdir()
    (site / "library.py").touch()
    sys.path.append(str(site))
    monkeypatch.setenv("DIMOS_POLICY_WORLD_CACHE", str(cache := tmp_path / place / "worlds"))
    Plugin(tmp_path / "plugin").survey([0])
    (entry,) = map(str, cache.iterdir())
    attempts = {
        "library": f"open({str(site / 'library.py')!r})",
        "read": f"open({entry!r}, 'rb')",
        "change": f"open({entry!r}, 'ab')",
        "add": f"open({entry!r} + 'x', 'xb')",
        "remove": f"os.remove({entry!r})",
    }
    lines = [f"try: {code}; print({name!r})\nexcept PermissionError: pass" for name, code in attempts.items()]
    assert play(body("import os", *lines)).printed.split() == ["library"]
    assert play(body("import os", *lines), isolation="process").printed.split() == list(attempts)


def test_doctor_says_where_the_cache_is_and_a_bad_bound_is_refused(tmp_path, cache):
    def finding(expect=0, **env):
        found = json.loads(invoke("doctor", "--json", env=env, expect=expect).stdout)
        return next(each for each in found if each["name"] == "world cache")

    assert finding(DIMOS_POLICY_WORLD_CACHE_GB="2.5")["detail"].startswith(f"{cache}: 0.0 of 2.5 GB. Delete")
    assert not finding(DIMOS_POLICY_WORLD_CACHE=os.devnull)["ok"]
    assert "number of gigabytes" in finding(1, DIMOS_POLICY_WORLD_CACHE_GB="8GB")["fix"]
    refusal = invoke("api", "tabletop", env={"DIMOS_POLICY_WORLD_CACHE_GB": "8GB"}, expect=2).stderr
    assert "DIMOS_POLICY_WORLD_CACHE_GB is '8GB'" in refusal
