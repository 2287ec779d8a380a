from dataclasses import replace

from dimos_policy import Benchmark

BENCHMARK = Benchmark(
    name="reach", world="reach_world:Reach", tasks=["near", "far"], blueprint="reach_skills:BLUEPRINT"
)
IMPATIENT = replace(BENCHMARK, call_timeout_s=1.0)
