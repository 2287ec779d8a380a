"""The same random numbers in every fresh process."""

import random
from typing import Any

import numpy as np
import numpy.random.bit_generator

_seed = random.Random.seed


def fix_randomness() -> None:
    """Seed `random` and numpy with a constant, and every generator made later without a seed of its own."""
    entropy = random.Random(0)

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        _seed(self, entropy.getrandbits(128) if a is None else a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    random.seed = vars(random)["_inst"].seed
    vars(numpy.random.bit_generator)["randbits"] = entropy.getrandbits
    random.seed(0)
    np.random.seed(0)
