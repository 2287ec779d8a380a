"""The flow of a free-form `Evaluation`."""

from typing import Any

from pydantic import BaseModel, ValidationError

from dimos_policy.agents.agent import Agent
from dimos_policy.errors import InfrastructureError, Refused, invalid
from dimos_policy.evaluations.cases.code_digest import code_digest
from dimos_policy.evaluations.evaluation import Evaluation, EvaluationContext, EvaluationReport
from dimos_policy.evaluations.flow import Flow, Services
from dimos_policy.evaluations.free_runtime import FreeRuntime
from dimos_policy.evaluations.official import describe_agent
from dimos_policy.evaluations.scenes import describe_executions
from dimos_policy.evaluations.settings import AgentLimits
from dimos_policy.evaluations.target import Target
from dimos_policy.store.records import ExplorationRecord, is_boolean_as_number
from dimos_policy.store.run_directory import RunDirectory


class FreeFormFlow(Flow):
    kind = "evaluation"

    def __init__(
        self, evaluation: Evaluation, target: Target, agent: Agent, limits: AgentLimits, services: Services
    ) -> None:
        self._evaluation, self._target, self._agent, self._limits = evaluation, target, agent, limits
        self._services = services
        self._losses: list[str] = []
        self._report: dict[str, Any] | None = None
        # It is recorded, and no fingerprint: a resumed run calls all of it again, so it may have been mended.
        self._digest = code_digest(type(evaluation))
        model = evaluation.config_model
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise Refused(f"{target.reference}: config_model must be a subclass of pydantic's BaseModel.")
        try:
            self._config = model.model_validate(
                target.config, strict=False, extra=model.model_config.get("extra", "forbid")
            )
        except ValidationError as error:
            raise invalid(target.source, error, model.model_fields) from None
        for key, value in target.config.items():
            if is_boolean_as_number(value, getattr(self._config, key, None)):
                raise Refused(f"{target.source}: {key}: this takes a number, not {value}.")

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
        runtime = FreeRuntime(self._evaluation, self._agent, self._limits, directory, self._services)
        self._losses = runtime.losses
        run_id = directory.journal.get("run", "start")["run_id"]
        context = EvaluationContext(
            run_id, self._target.folder, directory.path, runtime, self._services.progress
        )
        try:
            report = self._evaluation.run(self._config, context)
        except SystemExit as error:
            raise InfrastructureError(f"{self._evaluation.name}.run() exited with {error.code!r}.") from error
        if not isinstance(report, EvaluationReport):
            raise InfrastructureError(f"{self._evaluation.name}.run() must return an EvaluationReport.")
        self._report = report.model_dump(mode="json")
        if missing := [each.path for each in report.artifacts if not (directory.path / each.path).exists()]:
            raise InfrastructureError(f"The report names {missing[0]}, which is not in context.workspace.")

    def summarise(self, directory: RunDirectory) -> dict[str, Any]:
        explorations = [
            ExplorationRecord(**record) for record in directory.journal.all("exploration").values()
        ]
        # The evaluation may have swallowed these, and its result must not pass for a clean one.
        lost = [*(each.error for each in explorations if each.lost), *self._losses]
        return {
            "error": f"Infrastructure failed: {lost[0]}" if lost else None,
            "agent": describe_agent(self._agent),
            "explorations": explorations,
            **describe_executions(directory.journal.all("execution")),
            "provenance": {"evaluation": self._digest, **self._services.ledger.digests()},
            "report": self._report,
        }
