"""Evaluate agent-written robot policies."""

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
