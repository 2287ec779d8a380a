"""All that an `Evaluation` written for DimOS's code-policy proposal imports from `dimos.benchmark.evaluation`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from dimos_policy.evaluations.custom.evaluation import (
    ArtifactReference,
    Evaluation,
    EvaluationContext,
    EvaluationReport,
    ExplorationOutcome,
    PolicyArtifact,
    PolicyExecution,
    SummaryItem,
)
from dimos_policy.evaluations.custom.evaluation import Runtime as CodePolicyRuntime
from dimos_policy.store.records import Record
from dimos_runtime import TrialOutcome, TrialRun

__all__ = [
    "ArtifactNativeResult",
    "ArtifactReference",
    "CaseHeaderProgress",
    "CodePolicyRuntime",
    "DebugTrialSubmitter",
    "Evaluation",
    "EvaluationContext",
    "EvaluationReport",
    "ExplorationOutcome",
    "InlineNativeResult",
    "PolicyArtifact",
    "PolicyExecution",
    "ProgressSink",
    "StatusProgress",
    "SummaryItem",
    "TrialOutcome",
    "TrialRun",
    "emit_progress",
]

DebugTrialSubmitter = Callable[[PolicyArtifact, int, Path], TrialRun]
"""The type of `submit_debug_trial`, in `CodePolicyRuntime.explore`."""
ProgressSink = Callable[[object], None]
"""The type of `EvaluationContext.progress`."""


class InlineNativeResult(Record):
    """A report's `native_result`, given as a JSON `value`."""

    kind: Literal["inline"] = "inline"
    value: Any


class ArtifactNativeResult(Record):
    """A report's `native_result`, kept in the file `artifact`."""

    kind: Literal["artifact"] = "artifact"
    artifact: ArtifactReference


class StatusProgress(Record):
    """A progress event, which prints as its `message`. `channel` says who speaks, and is not shown."""

    kind: Literal["status"] = "status"
    channel: str
    message: str

    def __str__(self) -> str:
        return self.message


class CaseHeaderProgress(Record):
    """A progress event, which prints a case's `case_id`, `source` and `question`. Its `progress` is not shown."""

    kind: Literal["case_header"] = "case_header"
    case_id: str
    source: str
    progress: float | None = None
    question: str

    def __str__(self) -> str:
        return f"{self.case_id} ({self.source}): {self.question}"


def emit_progress(sink: ProgressSink | None, event: object) -> None:
    """Pass `event` to `sink`, unless that is None."""
    if sink is not None:
        sink(event)
