"""How often each kind of interval covers what it estimates, over a fixed grid of simulated runs."""

import itertools

import numpy as np

from dimos_policy import stats

RATES = (0.05, 0.2, 0.5, 0.8, 0.95)
SEEDS = (10, 50)
CORRELATIONS = (0.1, 0.4, 0.8)
"""Between two episodes of one policy. At 0.8, most policies nearly always or nearly never succeed."""


def rates_around(random, mean, correlation, size):
    weight = 1 / correlation - 1
    return random.beta(np.maximum(mean * weight, 1e-9), np.maximum((1 - mean) * weight, 1e-9), size)


def one_policy(random, rate, seeds):
    return stats.wilson(int(random.binomial(seeds, rate)), seeds), rate


def these_policies(random, rate, seeds, correlation, tasks, repeats):
    """A task's policies meet the same scenes, and half the time a scene is equally hard for all of them."""
    rates = rates_around(random, rate, correlation, (tasks, 1, repeats))
    shared = random.random((tasks, seeds, 1)) < 0.5
    hardness = np.where(shared, random.random((tasks, seeds, 1)), random.random((tasks, seeds, repeats)))
    return stats.stratified_wilson((hardness < rates).mean(axis=2).tolist()), rates.mean()


def new_explorations(random, rate, seeds, correlation, tasks, repeats):
    means = rates_around(random, rate, 0.2, (tasks, 1)) if tasks > 1 else np.array([[rate]])
    wins = random.binomial(seeds, rates_around(random, means, correlation, (tasks, repeats)))
    return stats.repeated_wilson([[(each, seeds) for each in task] for task in wins.tolist()]), means.mean()


def new_tasks(random, rate, seeds, correlation, tasks):
    wins = random.binomial(seeds, rates_around(random, rate, correlation, tasks))
    return stats.clustered_wilson([(each, seeds) for each in wins.tolist()]), rate


def paired(random, rate, seeds, tasks, other):
    pairs = seeds * tasks
    hardness = random.random((2, pairs))
    a, b = hardness[0] < rate, np.where(random.random(pairs) < 0.5, *hardness) < other
    return stats.paired_difference(int((a & ~b).sum()), int((b & ~a).sum()), pairs), other - rate


def unpaired(random, rate, seeds, tasks, other):
    a, b = ((int(random.binomial(seeds * tasks, each)), seeds * tasks) for each in (rate, other))
    return stats.unpaired_difference(a, b), other - rate


KINDS = {
    one_policy: {},
    these_policies: {"correlation": CORRELATIONS, "tasks": (2, 5, 10, 40), "repeats": (1, 3)},
    new_explorations: {"correlation": CORRELATIONS, "tasks": (1, 5, 10), "repeats": (3, 5, 10)},
    new_tasks: {"correlation": CORRELATIONS, "tasks": (2, 5, 10, 40, 130)},
    paired: {"tasks": (1, 5, 10), "other": (0.2, 0.5, 0.9)},
    unpaired: {"tasks": (1, 5, 10), "other": (0.2, 0.5, 0.9)},
}


def coverage(kind, runs):
    """Each cell's settings, and the share of `runs` simulated runs in which the interval held the truth."""
    random, axes = np.random.default_rng(0), {"rate": RATES, "seeds": SEEDS, **KINDS[kind]}
    cells = []
    for values in itertools.product(*axes.values()):
        cell = dict(zip(axes, values, strict=True))
        draws = (kind(random, **cell) for _ in range(runs))
        cells.append((cell, sum(low <= truth <= high for (low, high), truth in draws) / runs))
    return cells
