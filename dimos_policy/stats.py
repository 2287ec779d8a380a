"""Intervals for success rates."""

import math
from statistics import NormalDist

Z95 = NormalDist().inv_cdf(0.975)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a binomial rate."""
    if not 0 <= successes <= trials or trials == 0:
        raise ValueError(f"{successes} successes in {trials} trials have no interval.")
    centre = successes + Z95**2 / 2
    spread = Z95 * math.sqrt(successes * (trials - successes) / trials + Z95**2 / 4)
    low, high = ((centre + sign * spread) / (trials + Z95**2) for sign in (-1, 1))
    return (0.0 if successes == 0 else low, 1.0 if successes == trials else high)
