"""95% intervals and tests for success rates. docs/statistics.md derives them, and measures their coverage."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, harmonic_mean

import numpy as np
from numpy.typing import NDArray

Z95 = NormalDist().inv_cdf(0.975)

Bounds = tuple[float, float]
Count = tuple[int, int]
"""Successes and trials."""
Group = tuple[float, float]
"""The same, where repeats of one scene share a trial."""

_PERMUTATIONS = 19_999
_PRIOR_SPREAD = 0.25
"""Added to the observed and to the greatest possible spread, so that a few groups that agree prove little."""


def wilson(successes: float, trials: int) -> Bounds:
    """The Wilson score interval of a binomial rate."""
    if not 0 <= successes <= trials or trials == 0:
        raise ValueError(f"{successes} successes in {trials} trials have no interval.")
    return _wilson(successes / trials, trials)


def stratified_wilson(tasks: Sequence[Sequence[float]]) -> Bounds:
    """For the mean over fixed tasks. A task is its scenes, each with the share of its policies that succeeded."""
    size_of_each = even_size([len(values) for values in tasks])
    scenes, rate = size_of_each * len(tasks), fmean(map(fmean, tasks))
    if min(map(len, tasks)) < 2:
        return _wilson(rate, scenes)
    # Wilson's imagined successes and failures, shared between the tasks, keep a variance of 0 from being believed.
    extra, squares = Z95**2 / 2 / len(tasks), 0.0
    for values in tasks:
        size, total = len(values) + 2 * extra, sum(values) + extra
        variance = (sum(each**2 for each in values) + extra - total**2 / size) / (size - 1)
        squares += variance * size_of_each**2 / len(values)
    centre = (rate * scenes + Z95**2 / 2) / (scenes + Z95**2)
    return _wilson(rate, scenes / min(1.0, squares / (scenes * centre * (1 - centre))))


def even_size(sizes: Sequence[int]) -> float:
    """The one number of scenes a task at which the mean over these tasks would be as certain as it is."""
    return harmonic_mean(sizes) if len(set(sizes)) > 1 else sizes[0]


def clustered_wilson(groups: Sequence[Group]) -> Bounds:
    """For the rate over new groups like these, whose trials are not independent. Groups of one give `wilson`."""
    return _clustered([groups])


def repeated_wilson(tasks: Sequence[Sequence[Group]]) -> Bounds:
    """For new explorations of fixed tasks. A task is the counts of its policies, of which it has two or more."""
    return _clustered(tasks)


def paired_difference(only_a: float, only_b: float, pairs: float) -> Bounds:
    """Tango's score interval of B's rate minus A's, from the pairs in which just one succeeded."""
    if min(only_a, only_b) < 0 or only_a + only_b > pairs * (1 + 1e-9) or pairs == 0:
        raise ValueError(f"{only_a} and {only_b} discordant pairs of {pairs} have no interval.")

    def accepted(difference: float) -> bool:
        linear = (2 * pairs - only_b + only_a) * difference - only_a - only_b
        constant = -only_a * difference * (1 - difference)
        share_a = (math.sqrt(max(0.0, linear**2 - 8 * pairs * constant)) - linear) / (4 * pairs)
        variance = pairs * (2 * share_a + difference * (1 - difference))
        return (only_b - only_a - pairs * difference) ** 2 <= Z95**2 * variance

    def edge(outside: float) -> float:
        inside = (only_b - only_a) / pairs
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if accepted(middle) else (inside, middle)
        return inside

    return edge(-1.0), edge(1.0)


def clustered_difference(groups: Sequence[tuple[float, int]]) -> Bounds:
    """Tango's interval at the number of independent pairs that would vary as much as these groups do.

    A group is B's successes minus A's, and its number of pairs. Groups of one give `paired_difference`.
    """
    count, pairs = len(groups), sum(size for _, size in groups)
    only_a, only_b = (sum(max(0.0, sign * gain) for gain, _ in groups) / pairs for sign in (-1, 1))
    mean = only_b - only_a
    squares = (
        sum(((gain - mean * size) * count / pairs) ** 2 for gain, size in groups) * count / max(1, count - 1)
    )
    inflation = (squares + _PRIOR_SPREAD) / (count * (only_a + only_b - mean**2) + _PRIOR_SPREAD)
    fewest = pairs**2 / sum(size**2 for _, size in groups)
    effective = min(pairs, max(fewest, count / inflation))
    return paired_difference(only_a * effective, only_b * effective, effective)


def unpaired_difference(a: Count, b: Count) -> Bounds:
    """Newcombe's hybrid score interval of B's rate minus A's."""
    return newcombe(a[0] / a[1], wilson(*a), b[0] / b[1], wilson(*b))


def newcombe(rate_a: float, bounds_a: Bounds, rate_b: float, bounds_b: Bounds) -> Bounds:
    """Of B's rate minus A's, from an interval of each."""
    (low_a, high_a), (low_b, high_b) = bounds_a, bounds_b
    return (
        rate_b - rate_a - math.hypot(rate_b - low_b, high_a - rate_a),
        rate_b - rate_a + math.hypot(high_b - rate_b, rate_a - low_a),
    )


def mcnemar(only_a: int, only_b: int) -> float:
    """The exact two-sided p-value."""
    flipped, term, tail = only_a + only_b, 1, 0
    for count in range(min(only_a, only_b) + 1):
        tail += term
        term = term * (flipped - count) // (count + 1)
    return min(1.0, 2 * tail / (1 << flipped))


def fisher(a: Count, b: Count) -> float:
    """The exact two-sided p-value."""
    from scipy.stats import fisher_exact  # It takes most of a second to import.

    return float(fisher_exact(np.array([[a[0], a[1] - a[0]], [b[0], b[1] - b[0]]])).pvalue)


def sign_flip_test(gains: Sequence[float]) -> float:
    """The two-sided p-value of their sum, if each could as well have had the other sign. On ones it is McNemar's."""
    sizes, counts = np.unique(np.abs(gains), return_counts=True)
    positive = np.random.default_rng(0).binomial(counts, 0.5, (_PERMUTATIONS, len(counts)))
    return _as_extreme((2 * positive - counts) @ sizes, sum(gains))


def shuffle_test(tasks: Sequence[tuple[Sequence[float], Sequence[float]]]) -> float:
    """The two-sided p-value of B's mean minus A's, if each of a task's rates could as well be the other run's."""
    random, drawn = np.random.default_rng(0), np.zeros(_PERMUTATIONS)
    for a, b in tasks:
        rates, counts = np.unique([*a, *b], return_counts=True)
        sums_b = random.multivariate_hypergeometric(counts, len(b), _PERMUTATIONS) @ rates
        drawn += sums_b / len(b) - (sum(a) + sum(b) - sums_b) / len(a)
    return _as_extreme(drawn, sum(fmean(b) - fmean(a) for a, b in tasks))


def _as_extreme(drawn: NDArray[np.float64], observed: float) -> float:
    """The observed arrangement counts among the drawn, so that p is never 0."""
    return (1 + int((np.abs(drawn) >= abs(observed) - 1e-9).sum())) / (1 + len(drawn))


def _wilson(rate: float, size: float) -> Bounds:
    centre = rate * size + Z95**2 / 2
    spread = Z95 * math.sqrt(size * rate * (1 - rate) + Z95**2 / 4)
    low, high = ((centre + sign * spread) / (size + Z95**2) for sign in (-1, 1))
    return (0.0 if rate == 0 else low, 1.0 if rate == 1 else high)


def _clustered(strata: Sequence[Sequence[Group]]) -> Bounds:
    """Wilson's interval at the number of independent trials that would vary as much as these groups do."""
    groups = [group for stratum in strata for group in stratum]
    if not groups or not all(0 <= wins <= size and size for wins, size in groups):
        raise ValueError(f"The groups {groups!r:.80} have no interval.")
    trials, mean_size = sum(size for _, size in groups), fmean(size for _, size in groups)
    rate, squares = sum(wins for wins, _ in groups) / trials, 0.0
    for stratum in strata:
        own = sum(wins for wins, _ in stratum) / sum(size for _, size in stratum)
        deviations = sum(((wins - own * size) / mean_size) ** 2 for wins, size in stratum)
        squares += deviations * len(stratum) / max(1, len(stratum) - 1)
    inflation = (squares + _PRIOR_SPREAD) / (len(groups) * rate * (1 - rate) + _PRIOR_SPREAD)
    # No group varies more than one whose trials all succeed or all fail together.
    fewest = trials**2 / sum(size**2 for _, size in groups)
    return _wilson(rate, min(trials, max(fewest, len(groups) / inflation)))
