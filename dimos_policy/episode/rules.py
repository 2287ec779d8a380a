"""The caps on a policy. Passing one ends its episode, and is never retried."""

DEFAULT_TIMEOUT_S = 60.0
"""Of the policy's own CPU time."""

MAX_RECORDED_BYTES = 1 << 30
MAX_OUTPUT_BYTES = 16 << 20
KEPT_OUTPUT_BYTES = 256 << 10
MAX_SCRATCH_BYTES = 256 << 20
MAX_SCRATCH_ENTRIES = 5000


def max_calls(horizon: int) -> int:
    return 10_000 + 20 * horizon


def wall_limit_s(timeout_s: float) -> float:
    """The wall-clock backstop, for a policy that sleeps or blocks. Generous, so that load decides nothing."""
    return 5 * timeout_s + 5


def skill_cpu_s(timeout_s: float) -> float:
    """Skills compute on the policy's behalf, in the blueprint's process."""
    return 5 * timeout_s + 5
