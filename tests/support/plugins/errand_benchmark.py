from dimos_policy import Benchmark

BENCHMARK = Benchmark(
    name="errand", world="reach_world:Reach", blueprint="errand_skills:BLUEPRINT", tasks=["near"]
)
