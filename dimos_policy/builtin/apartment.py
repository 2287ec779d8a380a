"""A mobile base in seeded floor plans: a benchmark for policies, and a suite for agents that drive it live."""

import dataclasses

from dimos_policy import Benchmark, EvalCase, Sim
from dimos_scorers.graders.rooms import count_and_coverage

BENCHMARK = Benchmark(
    name="apartment",
    world="dimos_scorers.worlds.apartment:Apartment",
    blueprint="dimos_runtime.robots.navigation.apartment:BLUEPRINT",
    tasks=["visit_rooms"],
)

_COUNTING = dataclasses.replace(BENCHMARK, tasks=["count_rooms"])
_INSTRUCTION = (
    "Drive into every room of this apartment, and count the rooms, including the one that you start in. Half of "
    "the grade is the share of the rooms that you visit, and half is the exact count. End your reply with the "
    "line `ANSWER: <integer>`."
)


def room_count_case(seed: int) -> EvalCase:
    """A case in the floor plan of `seed`: the agent drives through every room, and counts them."""
    world = Sim(_COUNTING, "count_rooms", seed, position="odometry")
    return EvalCase(f"plan-{seed}", _INSTRUCTION, world, count_and_coverage)


# These seeds have each number of rooms twice.
SUITE = [room_count_case(seed) for seed in range(14)]
