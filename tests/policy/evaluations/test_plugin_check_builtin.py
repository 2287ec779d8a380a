"""Our own worlds keep the rules."""

import json

import pytest

from tests.support.command import invoke

FEW_SEEDS = ("--seeds", "0-1", "--set", "evaluation.debug_seeds=1000-1000")


def not_passed(*arguments):
    """The tasks checked, and every check that failed or was skipped."""
    checks = json.loads(invoke("plugin", "check", *arguments, "--json", expect=None).stdout)["checks"]
    return {each["task"] for each in checks}, [each for each in checks if each["status"] != "passed"]


@pytest.mark.slow
def test_a_tabletop_task_passes_every_rule():
    assert not_passed("tabletop", "--task", "drawer", "--seeds", "0-6") == ({"drawer"}, [])


@pytest.mark.release
def test_every_tabletop_task_passes_every_rule():
    tasks = {"lift", "place", "stack", "drawer", "pick_named"}
    assert not_passed("tabletop", "--seeds", "0-6") == (tasks, [])


@pytest.mark.libero
@pytest.mark.parametrize(
    ("task", "flags"),
    [
        pytest.param("libero_goal/0", ("--set", "evaluation.horizon=40"), id="goal, briefly"),
        pytest.param("libero_goal/0", (), id="goal", marks=pytest.mark.release),
        pytest.param("libero_object/0", (), id="object", marks=pytest.mark.release),
    ],
)
def test_libero_passes_every_rule_on_the_floor_and_among_fixtures(task, flags):
    assert not_passed("libero", "--task", task, *FEW_SEEDS, *flags) == ({task}, [])
