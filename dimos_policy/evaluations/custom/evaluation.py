"""The contract of a free-form evaluation, which owns its flow and its result."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, field_validator

from dimos_policy.evaluations.policies.benchmark import Benchmark
from dimos_policy.store.records import Record
from dimos_runtime import TrialOutcome, TrialRun


@dataclass(frozen=True)
class PolicyArtifact:
    """A frozen policy. `source_path` is the `policy.py` in its folder."""

    source_path: Path
    sha256: str

    @property
    def serialized_path(self) -> Path:
        """The source is the only form of a policy."""
        return self.source_path


@dataclass(frozen=True)
class PolicyExecution(TrialOutcome):
    """How one execution ended. `trial` is the same, in the form that `submit_debug_trial` returns."""

    trial: TrialRun


@dataclass(frozen=True)
class ExplorationOutcome:
    status: Literal["valid", "invalid"]
    """"invalid" if the agent froze nothing."""
    policy: PolicyArtifact | None
    trials: tuple[TrialRun, ...]
    final_text: str
    tool_call_count: int
    duration_seconds: float
    error: str | None = None


class Runtime(Protocol):
    """With a `benchmark`, a policy runs on its world and blueprint.

    Without, it runs on the DimOS that the evaluation has started, and if there is none its `app` drives nothing.
    """

    def explore(
        self,
        *,
        evaluation_protocol: str,
        task_input: str,
        submit_debug_trial: Callable[[PolicyArtifact, int, Path], TrialRun],
        max_submissions: int = 5,
        benchmark: Benchmark | None = None,
        task: str | None = None,
    ) -> ExplorationOutcome:
        """Let the agent work. The callback gets each accepted policy, its number from 1, and a folder."""

    def execute(
        self,
        policy: PolicyArtifact,
        *,
        timeout_s: float,
        benchmark: Benchmark | None = None,
        task: str | None = None,
        seed: int = 0,
    ) -> PolicyExecution:
        """Run one episode of a frozen policy, in the sandbox."""


@dataclass(frozen=True)
class EvaluationContext:
    run_id: str
    spec_dir: Path
    """What relative paths in the configuration are relative to."""
    workspace: Path
    """The run's folder, in which the evaluation may write."""
    runtime: Runtime
    progress: Callable[[object], None]


class SummaryItem(Record):
    key: str
    label: str
    value: str | int | float | bool | None


class ArtifactReference(Record):
    path: str
    """Relative to the workspace."""
    label: str
    media_type: str | None = None

    @field_validator("path")
    @classmethod
    def _stay_inside(cls, path: str) -> str:
        parts = PurePosixPath(path).parts
        if not parts or parts[0] == "/" or ".." in parts:
            raise ValueError("must be a path inside the workspace, relative to it")
        return path


class EvaluationReport(Record):
    summary: tuple[SummaryItem, ...] = ()
    native_result: Any = None
    """Any JSON value: the result in the benchmark's own terms."""
    artifacts: tuple[ArtifactReference, ...] = ()


@runtime_checkable
class Evaluation(Protocol):
    name: str
    config_model: type[BaseModel]

    def run(self, config: Any, context: EvaluationContext) -> EvaluationReport: ...
