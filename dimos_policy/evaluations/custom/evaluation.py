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
    """A frozen policy. `source_path` is the `policy.py` in its folder, and `sha256` identifies the artifact."""

    source_path: Path
    sha256: str

    @property
    def serialized_path(self) -> Path:
        """The same as `source_path`: the source is the only form of a policy."""
        return self.source_path


@dataclass(frozen=True)
class PolicyExecution(TrialOutcome):
    """How one execution ended. `trial` is the same, in the form that `submit_debug_trial` returns."""

    trial: TrialRun


@dataclass(frozen=True)
class ExplorationOutcome:
    """What `explore` returns: the frozen `policy`, or None and an `error`, and the debug `trials` in order.

    `final_text` is the agent's last message. `tool_call_count` and `duration_seconds` say what it took.
    """

    status: Literal["valid", "invalid"]
    """`"invalid"` if the agent froze nothing."""
    policy: PolicyArtifact | None
    trials: tuple[TrialRun, ...]
    final_text: str
    tool_call_count: int
    duration_seconds: float
    error: str | None = None


class Runtime(Protocol):
    """`context.runtime`. With a `benchmark`, a policy runs on its world and blueprint.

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
        """Let the agent work in its REPL, and freeze a policy.

        Args:
            evaluation_protocol: For the prompt: how the policy will be run and scored.
            task_input: For the prompt: what the policy must do.
            submit_debug_trial: Runs a trial. It gets each accepted policy, its number from 1, and a folder. The
                agent can read all of the `artifacts` folder of the trial that it returns.
            max_submissions: The most trials that the agent may run.
            benchmark: Whose API the agent is shown, and its policies are checked against.
            task: The benchmark's task, if it has several.
        """

    def execute(
        self,
        policy: PolicyArtifact,
        *,
        timeout_s: float,
        benchmark: Benchmark | None = None,
        task: str | None = None,
        seed: int = 0,
    ) -> PolicyExecution:
        """Run one episode of a frozen `policy` in the sandbox, and keep its files in `executions/<number>/`.

        It runs on the scene of `seed`, in the `task` of `benchmark`, and may use `timeout_s` seconds of CPU time.
        Keeping debug and held-out seeds apart is up to the evaluation.
        """


@dataclass(frozen=True)
class EvaluationContext:
    """What `Evaluation.run` works with. `runtime` is a `CodePolicyRuntime`, which explores and executes policies."""

    run_id: str
    """The same after `--resume`."""
    spec_dir: Path
    """What relative paths in the configuration are relative to: the folder of the `spec.json`, or the current one."""
    workspace: Path
    """The run's folder, to write in. It is renamed when the run is published, so store relative paths."""
    runtime: Runtime
    progress: Callable[[object], None]
    """Prints a line on stderr, unless `--quiet`."""


class SummaryItem(Record):
    """One headline figure of a report: its `value`, with a `key` for programs and a `label` for people."""

    key: str
    label: str
    value: str | int | float | bool | None


class ArtifactReference(Record):
    """A file that the evaluation wrote, with a `label` for people and its `media_type`, such as `"text/csv"`."""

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
    """What `Evaluation.run` returns, and `run.json` keeps: headline figures in `summary`, and files in `artifacts`."""

    summary: tuple[SummaryItem, ...] = ()
    native_result: Any = None
    """Any JSON value: the result in the benchmark's own terms."""
    artifacts: tuple[ArtifactReference, ...] = ()


@runtime_checkable
class Evaluation(Protocol):
    """A free-form evaluation: any object with a `name`, a `config_model` and `run`. It owns its flow and its result."""

    name: str
    config_model: type[BaseModel]
    """The pydantic model of its settings, which `--set evaluation.KEY=VALUE` sets."""

    def run(self, config: Any, context: EvaluationContext) -> EvaluationReport:
        """Explore, execute and score through `context`, under `config`, an instance of `config_model`."""
