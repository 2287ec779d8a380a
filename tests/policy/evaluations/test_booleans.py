"""`True` is never taken for the number 1."""

import pytest

import dimos_policy as dp
from dimos_policy.builtin.tabletop import BENCHMARK
from dimos_scorers import WorldSpec
from tests.support.command import PLUGINS, refusal

PLUGIN = PLUGINS / "ramp_benchmark.py"


@pytest.mark.parametrize(
    ("target", "setting"),
    [
        *(("tabletop", f"evaluation.{key}=True") for key in ("horizon", "max_trials", "repeats")),
        *(("tabletop", f"{key}=true") for key in ("max_turns", "max_cost_usd", "timeout_s", "patience")),
        (f"{PLUGIN}:SUITE", "evaluation.limit=True"),
        ("grid", "evaluation.retries=False"),
        (f"{PLUGIN}:FREE", "evaluation.episodes=True"),
    ],
)
def test_a_setting_is_refused(tmp_path, target, setting):
    key, _, value = setting.removeprefix("evaluation.").partition("=")
    flags = ["--agent", f"{PLUGIN}:Driver", "--set", setting, "--output", tmp_path / "run"]
    assert f"{key}: this takes a number, not {value.title()}." in refusal("eval", "run", target, *flags)


@pytest.mark.parametrize("name", ["workers", "timeout", "repeats"])
def test_an_argument_is_refused(tmp_path, name):
    with pytest.raises(dp.Refused, match=f"{name}: this takes a number, not True"):
        dp.evaluate("tabletop", tmp_path / "run", agent=f"{PLUGIN}:Driver", **{name: True})


DECLARATIONS = {
    "seed": lambda: dp.Sim(BENCHMARK, "lift", True),
    "horizon": lambda: dp.Sim(BENCHMARK, "lift", horizon=True),
    "at_rest_s": lambda: dp.Sim(BENCHMARK, "lift", at_rest_s=True),
    "timeout_s": lambda: dp.EvalCase("a", "Why?", timeout_s=True),
    "call_timeout_s": lambda: dp.Benchmark("a", "a:World", ["a"], call_timeout_s=True),
    "control_hz": lambda: WorldSpec("Go.", [-1], [1], control_hz=True, horizon=10),
}


@pytest.mark.parametrize("name", DECLARATIONS)
def test_a_declaration_is_refused(name):
    with pytest.raises((TypeError, ValueError), match=f"{name}.* True"):
        DECLARATIONS[name]()
