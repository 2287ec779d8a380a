"""Our own worlds keep the rules."""

import json

import pytest

from tests.support.command import command

FEW_SEEDS = ("--seeds", "0-1", "--set", "evaluation.debug_seeds=1000-1000")


def not_passed(*arguments):
    """The tasks checked, and every check that failed or was skipped."""
    checks = json.loads(command("plugin", "check", *arguments, "--json", expect=None).stdout)["checks"]
    return {each["task"] for each in checks}, [each for each in checks if each["status"] != "passed"]


@pytest.mark.slow
def test_every_tabletop_task_passes_every_rule():
    tasks = {"lift", "place", "stack", "drawer", "pick_named"}
    assert not_passed("tabletop", "--seeds", "0-6") == (tasks, [])


@pytest.mark.libero
@pytest.mark.parametrize("suite", ["object", "goal"])
def test_libero_passes_every_rule_on_the_floor_and_among_fixtures(suite):
    assert not_passed("libero", "--task", f"libero_{suite}/0", *FEW_SEEDS) == ({f"libero_{suite}/0"}, [])
