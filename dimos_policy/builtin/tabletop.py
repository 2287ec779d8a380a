"""The embedded benchmark: an arm at a table, on MuJoCo alone."""

from dimos_policy import Benchmark

BENCHMARK = Benchmark(
    name="tabletop",
    world="dimos_scorers.worlds.tabletop:Tabletop",
    blueprint="dimos_runtime.robots.tabletop:BLUEPRINT",
    tasks=["lift", "place", "stack", "drawer", "pick_named"],
)
