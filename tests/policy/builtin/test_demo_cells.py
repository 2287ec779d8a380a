import re
from importlib.resources import files
from types import SimpleNamespace

import pytest

from dimos_runtime.robots.tabletop import BLUEPRINT
from dimos_scorers.worlds.tabletop import Tabletop
from tests.support.local_app import run_local


class Watched(Tabletop):
    def reset(self, seed):
        super().reset(seed)
        self.frames = []

    def render(self, camera):
        self.frames.append(super().render(camera))
        return self.frames[-1]


def test_first_demo_policy_misses_and_the_second_lifts(capsys):
    world, outcomes, shown = Watched("lift"), [], []

    def submit_policy(policy):
        outcomes.append(run_local(world, BLUEPRINT, policy, 1000 + len(outcomes)).success)
        return SimpleNamespace(outcome=outcomes[-1], read_logs=lambda tail: "", frames=lambda _: world.frames)

    names = {"Dimos": object, "submit_policy": submit_policy, "display": shown.append}
    exec(files("dimos_policy.builtin").joinpath("demo_cells.txt").read_text(), names)

    assert outcomes == [False, True]
    assert len(shown) == 1
    world.reset(1000)
    x, y, _ = world.scene.position("cube")
    printed = capsys.readouterr().out
    assert "The fingers closed to 0 mm." in printed
    found = re.search(r"The cube was at \((\S+), (\S+)\)", printed).groups()
    assert tuple(map(float, found)) == pytest.approx((x, y), abs=0.007)
    assert all(run_local(world, BLUEPRINT, names["policy"], seed).success for seed in range(1002, 1012))
