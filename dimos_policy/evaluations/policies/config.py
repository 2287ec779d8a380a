"""Reading a benchmark's configuration, as its user gave it."""

import json

from pydantic import ValidationError

from dimos_policy.errors import Refused, invalid
from dimos_policy.evaluations.policies.benchmark import Benchmark
from dimos_policy.evaluations.runner.target import Target
from dimos_policy.store.specification import PolicyConfig


def read_config(target: Target[Benchmark]) -> PolicyConfig:
    """With the benchmark's own seeds, unless others are given."""
    try:
        json.dumps(target.config, allow_nan=False, default=str)
    except ValueError:
        raise Refused(
            f"{target.source}: a value is infinite or not a number, and cannot be recorded. Give a finite one."
        ) from None
    defaults = {"debug_seeds": target.subject.debug_seeds, "heldout_seeds": target.subject.heldout_seeds}
    try:
        return PolicyConfig.model_validate({**defaults, **target.config})
    except ValidationError as error:
        raise invalid(target.source, error) from None
