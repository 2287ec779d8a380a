"""An agent explores one task, and one of its policies is frozen."""

import contextlib

from dimos_policy.agents.agent import Agent, AgentResult, Limits, extending
from dimos_policy.errors import InfrastructureError
from dimos_policy.explore.assignment import Assignment, exploration_key
from dimos_policy.explore.budget import TrialBudget
from dimos_policy.explore.prompt import write_prompt
from dimos_policy.explore.session import SessionLog, spend
from dimos_policy.jobs.pool import Pool
from dimos_policy.store.entries import EXPLORATION
from dimos_policy.store.records import ARTIFACT_FOLDER, ExplorationRecord
from dimos_policy.store.run_directory import RunDirectory
from dimos_policy.store.steps import Usage
from dimos_policy.tools.repl import Repl
from dimos_runtime.wire.clock import awake


def finished_exploration(run: RunDirectory, task: str, repeat: int) -> ExplorationRecord | None:
    """None if it has not ended, or was lost to infrastructure."""
    record = run.journal.get(EXPLORATION, exploration_key(task, repeat))
    return None if record is None or record.lost else record


def explore(
    assignment: Assignment, agent: Agent, limits: Limits, run: RunDirectory, pool: Pool
) -> ExplorationRecord:
    """Continues an exploration that was cut short. Infrastructure that fails gives a record with an `error`."""
    if finished := finished_exploration(run, assignment.task, assignment.repeat):
        return finished
    budget = TrialBudget(assignment, run, pool)
    scripted = bool(agent.describe().get("scripted"))
    with contextlib.closing(SessionLog(run, assignment.key, assignment.folder, scripted)) as log:
        try:
            result = _let_agent_work(assignment, agent, limits, budget, log)
            stop_reason, error, answer = result.stop_reason, result.error, result.answer
        except InfrastructureError as failure:
            run.log(f"{assignment.folder}: {failure}\n{failure.log}")
            stop_reason, error, answer = "error", str(failure), ""
        if limits.cancel.is_set():
            raise KeyboardInterrupt
        log.write_trajectory(agent, write_prompt(assignment, limits, (), None), stop_reason)
        chosen = None if error else budget.chosen
        artifact = None if chosen is None else budget.artifact(chosen)
        if artifact is not None:
            artifact.save(run.path / assignment.folder / ARTIFACT_FOLDER)
        record = ExplorationRecord(
            task=assignment.task,
            repeat=assignment.repeat,
            stop_reason=stop_reason,
            error=error,
            trials=budget.used,
            frozen_trial=chosen,
            policy_sha256=None if artifact is None else artifact.sha256,
            turns=log.turns,
            tool_calls=sum(len(step.calls) for step in log.steps),
            usage=spend(run, assignment.key),
            duration_seconds=round(log.seconds, 3),
            answer=answer,
        )
        run.journal.add(EXPLORATION, assignment.key, record)
        if not record.lost:
            log.discard()
    return record


def _let_agent_work(
    assignment: Assignment, agent: Agent, limits: Limits, budget: TrialBudget, log: SessionLog
) -> AgentResult:
    trials = budget.trials()
    if reason := log.exhausted(limits):
        return AgentResult((), "", Usage(), reason)
    source = budget.artifact(budget.used).source if trials else None
    left = log.remaining(limits)
    repl: Repl = Repl(
        assignment.sandbox,
        "dimos_runtime.guest.submission:make_globals",
        lambda: {
            "trials": budget.copies_for_repl(repl.read_only),
            "first_look": assignment.first_look,
            "api": assignment.api,
        },
        lambda request: budget.answer(request, repl.read_only),
        limits.cancel,
    )

    def extend(seconds: float) -> None:
        repl.deadline += seconds

    with contextlib.closing(repl):
        repl.deadline = awake() + left.timeout_s
        prompt = write_prompt(assignment, left if log.turns else limits, trials, source)
        return log.run(agent, prompt, [repl.tool], extending(limits, extend))
