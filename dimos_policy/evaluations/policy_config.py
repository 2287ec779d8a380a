"""The settings of a benchmark's run: `evaluation.config` in a spec, or `--set evaluation.KEY`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dimos_policy.errors import Refused, invalid
from dimos_policy.evaluations.benchmark import Benchmark
from dimos_policy.explore.assignment import MAX_TRIALS
from dimos_policy.seeds import Seeds, format_seeds
from dimos_policy.store.records import Settings

MOST_TRIALS = 100

_Globs = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


class PolicyConfig(Settings):
    """Any other key is an option of the world, which refuses those that it does not know."""

    model_config = ConfigDict(extra="allow")

    tasks: _Globs = ()
    debug_seeds: Seeds
    heldout_seeds: Seeds
    max_trials: int = Field(default=MAX_TRIALS, ge=1, le=MOST_TRIALS)
    repeats: int = Field(default=1, ge=1, le=1000)
    """How many times each task is explored, each time from nothing."""
    horizon: int | None = Field(default=None, ge=1, le=1_000_000)

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _keep_seeds_apart(self) -> "PolicyConfig":
        if shared := sorted(set(self.debug_seeds) & set(self.heldout_seeds)):
            rest = sorted(set(self.heldout_seeds) - set(shared)) or [
                max(self.debug_seeds) + n for n in range(1, 51)
            ]
            raise ValueError(
                f"heldout_seeds overlaps debug_seeds ({format_seeds(shared):.80}).\nA held-out scene must be one "
                f'that the agent never saw. Use, for example, "{format_seeds(rest):.80}".'
            )
        return self


def read_config(benchmark: Benchmark, values: Mapping[str, Any], source: str) -> PolicyConfig:
    try:
        json.dumps(dict(values), allow_nan=False, default=str)
    except ValueError:
        raise Refused(
            f"{source}: a value is infinite or not a number, and cannot be recorded. Give a finite one."
        ) from None
    defaults = {"debug_seeds": benchmark.debug_seeds, "heldout_seeds": benchmark.heldout_seeds}
    try:
        return PolicyConfig.model_validate({**defaults, **values})
    except ValidationError as error:
        raise invalid(source, error) from None
