"""The flow of a free-form `Evaluation`, and the runtime that it is given."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dimos_policy.agents.agent import Agent, Limits
from dimos_policy.episode.task import Task
from dimos_policy.errors import InfrastructureError, Refused, invalid
from dimos_policy.evaluations.benchmark import Benchmark, make_task, select_tasks
from dimos_policy.evaluations.episodes import Episode, as_trial, keep_files
from dimos_policy.evaluations.evaluation import (
    Evaluation,
    EvaluationContext,
    EvaluationReport,
    ExplorationOutcome,
    PolicyArtifact,
    PolicyExecution,
)
from dimos_policy.evaluations.flow import Flow, Services
from dimos_policy.evaluations.settings import AgentLimits
from dimos_policy.evaluations.surveyed import survey_tasks
from dimos_policy.evaluations.target import Target
from dimos_policy.explore.assignment import MAX_TRIALS, Assignment
from dimos_policy.explore.budget import TrialBudget
from dimos_policy.explore.exploration import ARTIFACT_FOLDER, explore
from dimos_policy.store.artifact import SOURCE, Artifact, load_artifact
from dimos_policy.store.records import ExplorationRecord, task_folder
from dimos_policy.store.run_directory import RunDirectory
from dimos_runtime import TrialRun

_NO_BENCHMARK = Benchmark(name="none", world="dimos_scorers.worlds.empty:Empty", tasks=["exploration"])


class FreeFormFlow(Flow):
    kind = "evaluation"

    def __init__(
        self, evaluation: Evaluation, target: Target, agent: Agent, limits: AgentLimits, services: Services
    ) -> None:
        self._evaluation, self._target, self._agent, self._limits = evaluation, target, agent, limits
        self._services = services
        self._losses: list[str] = []
        self._report: dict[str, Any] | None = None
        model = evaluation.config_model
        try:
            self._config = model.model_validate(
                target.config, strict=False, extra=model.model_config.get("extra", "forbid")
            )
        except ValidationError as error:
            raise invalid(target.source, error, model.model_fields) from None

    def specification(self) -> dict[str, Any]:
        return {
            "evaluation": {"name": self._target.reference, "config": self._config.model_dump(mode="json")},
            "agent": self._agent.describe(),
            "limits": self._limits.model_dump(),
        }

    def estimate(self) -> dict[str, Any]:
        """The evaluation decides how often it explores, so the total is not known."""
        return {"max_cost_usd": None, "max_cost_usd_per_exploration": self._limits.max_cost_usd}

    def run(self, directory: RunDirectory) -> None:
        runtime = _Runtime(self._evaluation, self._agent, self._limits, directory, self._services)
        self._losses = runtime.losses
        run_id = directory.journal.get("run", "start")["run_id"]
        context = EvaluationContext(
            run_id, self._target.folder, directory.path, runtime, self._services.progress
        )
        report = self._evaluation.run(self._config, context)
        if not isinstance(report, EvaluationReport):
            raise InfrastructureError(f"{self._evaluation.name}.run() must return an EvaluationReport.")
        self._report = report.model_dump(mode="json")

    def summarise(self, directory: RunDirectory) -> dict[str, Any]:
        explorations = [
            ExplorationRecord(**record) for record in directory.journal.all("exploration").values()
        ]
        # The evaluation may have swallowed these, and its result must not pass for a clean one.
        lost = [*(each.error for each in explorations if each.lost), *self._losses]
        return {
            "error": f"Infrastructure failed: {lost[0]}" if lost else None,
            "agent": self._agent.describe(),
            "explorations": explorations,
            "report": self._report,
        }


class _Runtime:
    def __init__(
        self,
        evaluation: Evaluation,
        agent: Agent,
        limits: AgentLimits,
        directory: RunDirectory,
        services: Services,
    ) -> None:
        self._agent, self._limits, self._directory, self._services = agent, limits, directory, services
        self.losses: list[str] = []
        self._private = (type(evaluation).__module__.partition(".")[0],)
        self._explorations = itertools.count()

    def explore(
        self,
        *,
        evaluation_protocol: str,
        task_input: str,
        submit_debug_trial: Callable[[PolicyArtifact, int, Path], TrialRun],
        max_submissions: int = MAX_TRIALS,
        benchmark: Benchmark | None = None,
        task: str | None = None,
    ) -> ExplorationOutcome:
        directory, services, repeat = self._directory, self._services, next(self._explorations)
        (surveyed,) = survey_tasks([(self._task(benchmark, task), ())], services)
        folder = directory.path / task_folder(surveyed.task.name, repeat)

        def run_trial(artifact: Artifact, number: int, path: Path) -> TrialRun:
            source = folder / "submissions" / str(number) / SOURCE
            return submit_debug_trial(PolicyArtifact(source, artifact.sha256), number, path)

        assignment = Assignment(
            task=surveyed.task.name,
            repeat=repeat,
            task_input=task_input,
            protocol=evaluation_protocol,
            first_look={},
            api=surveyed.survey.api,
            origin=surveyed.origin(None, {}, folder, self._agent.describe()),
            sandbox=services.sandbox(surveyed.task.private),
            max_trials=max_submissions,
            run_trial=run_trial,
        )
        limits = Limits(**self._limits.model_dump(), cancel=services.cancel)
        record = explore(assignment, self._agent, limits, directory, services.pool)
        if record.lost:
            raise InfrastructureError(f"The exploration was lost: {record.error}")
        digest = record.policy_sha256
        return ExplorationOutcome(
            status="valid" if digest else "invalid",
            policy=PolicyArtifact(folder / ARTIFACT_FOLDER / SOURCE, digest) if digest else None,
            trials=tuple(TrialBudget(assignment, directory, services.pool).trials()),
            final_text=record.answer,
            tool_call_count=record.tool_calls,
            duration_seconds=record.duration_seconds,
            error=None if digest else "The agent froze no policy.",
        )

    def execute(
        self,
        policy: PolicyArtifact,
        *,
        timeout_s: float,
        benchmark: Benchmark | None = None,
        task: str | None = None,
        seed: int = 0,
    ) -> PolicyExecution:
        directory, services = self._directory, self._services
        episode = Episode(
            load_artifact(policy.source_path.parent), self._task(benchmark, task), 0, seed, "heldout"
        )
        finished = services.pool.run_one(episode.job(services, timeout_s))
        row = episode.row(finished)
        number = 1 + len(directory.journal.all("execution"))
        if row.status == "infrastructure_error":
            self.losses.append(str(row.error))
        keep_files(finished, f"executions/{number}", directory)
        directory.journal.add("execution", str(number), row.model_dump(mode="json"))
        trial = as_trial(
            f"execution-{number}", row, episode.task, directory.path / f"executions/{number}", services
        )
        return PolicyExecution(**vars(trial.outcome), trial=trial)

    def _task(self, benchmark: Benchmark | None, name: str | None) -> Task:
        benchmark = benchmark or _NO_BENCHMARK
        names = select_tasks(benchmark, [name or "*"], {})
        if len(names) != 1:
            raise Refused(f"Pass task= to name one task of {benchmark.name}, such as {names[0]!r}.")
        task = make_task(benchmark, names[0], {}, None)
        return dataclasses.replace(task, private=(*task.private, *self._private))
