"""Evaluate agent-written robot policies."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dimos_policy.errors import InfrastructureError, Refused
    from dimos_policy.evaluations.benchmark import Benchmark
    from dimos_policy.evaluations.evaluation import (
        ArtifactReference,
        Evaluation,
        EvaluationContext,
        EvaluationReport,
        ExplorationOutcome,
        PolicyArtifact,
        PolicyExecution,
        SummaryItem,
    )

__all__ = [
    "ArtifactReference",
    "Benchmark",
    "Evaluation",
    "EvaluationContext",
    "EvaluationReport",
    "ExplorationOutcome",
    "InfrastructureError",
    "PolicyArtifact",
    "PolicyExecution",
    "Refused",
    "SummaryItem",
]

# A public name is looked for in these, in turn, when it is first used. Workers and `repl exec` need none.
_HOMES = ("errors", "evaluations.benchmark", "evaluations.evaluation")


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if (found := getattr(importlib.import_module(f"{__name__}.{home}"), name, None)) is not None:
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
