"""The flow of a free-form `Evaluation`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dimos_policy.agents.agent import Agent
from dimos_policy.errors import InfrastructureError, Refused, invalid
from dimos_policy.evaluations.cases.code_digest import code_digest
from dimos_policy.evaluations.custom.evaluation import Evaluation, EvaluationContext, EvaluationReport
from dimos_policy.evaluations.custom.runtime import FreeRuntime
from dimos_policy.evaluations.policies.scoring import describe_executions
from dimos_policy.evaluations.runner.flow import AgentFlow
from dimos_policy.evaluations.runner.services import Services
from dimos_policy.evaluations.runner.settings import describe_agent
from dimos_policy.evaluations.runner.target import Target
from dimos_policy.store.entries import EXECUTION, EXPLORATION
from dimos_policy.store.records import is_boolean_as_number
from dimos_policy.store.run_directory import RunDirectory
from dimos_policy.store.specification import AgentLimits, Specification


class FreeFormFlow(AgentFlow):
    kind = "evaluation"

    def __init__(
        self, target: Target[Evaluation], output: Path, agent: Agent, limits: AgentLimits, services: Services
    ) -> None:
        super().__init__(target, output, agent, limits, services)
        self._evaluation = evaluation = target.subject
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
        agent.check()

    def specification(self) -> Specification:
        return self.specify(self._config.model_dump(mode="json"))

    def estimate(self) -> dict[str, Any]:
        """The evaluation decides how often it explores, so the total is not known."""
        return {"max_cost_usd": None, "max_cost_usd_per_exploration": self.limits.max_cost_usd}

    def run(self, directory: RunDirectory) -> None:
        runtime = FreeRuntime(self, directory)
        self._losses = runtime.losses
        run_id, progress = directory.start.run_id, self.services.progress
        context = EvaluationContext(run_id, self.target.folder, directory.path, runtime, progress)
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
        explorations = list(directory.journal.all(EXPLORATION).values())
        # The evaluation may have swallowed these, and its result must not pass for a clean one.
        lost = [*(each.error for each in explorations if each.lost), *self._losses]
        return {
            "error": f"Infrastructure failed: {lost[0]}" if lost else None,
            "agent": describe_agent(self.agent),
            "explorations": explorations,
            **describe_executions(directory.journal.all(EXECUTION).values()),
            "provenance": {"evaluation": self._digest, **self.services.ledger.digests()},
            "report": self._report,
        }
