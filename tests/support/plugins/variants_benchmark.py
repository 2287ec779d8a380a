from dimos_policy import Benchmark

BENCHMARK = Benchmark(
    name="variants",
    world="variants_world:Variants",
    tasks=[f"{suite}/{number}" for suite in ("plain", "mirrored") for number in range(3)],
    blueprint="reach_skills:BLUEPRINT",
    default_tasks="plain/*",
)
