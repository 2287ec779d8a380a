"""Free-form evaluations. They need no DimOS."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from dimos_policy import (
    ArtifactReference,
    Benchmark,
    EvaluationReport,
    InfrastructureError,
    PolicyArtifact,
    SummaryItem,
)


def reach(**options):
    return Benchmark(
        "reach", "reach_world:Reach", ["near"], blueprint="reach_skills:BLUEPRINT", options=options
    )


class Config(BaseModel):
    seeds: tuple[int, ...] = (0, 1)
    mode: str = ""
    policy: tuple[Path, str] | None = None


class Echo:
    """Reports its configuration."""

    name = "echo"
    config_model = Config

    def run(self, config, context):
        if config.mode == "exit":
            raise SystemExit(0)
        if config.mode == "no report":
            return {"score": 1}
        (context.workspace / "notes.txt").write_text(context.run_id)
        return EvaluationReport(
            summary=[SummaryItem(key="seeds", label="Seeds", value=len(config.seeds))],
            native_result={"spec_dir": str(context.spec_dir)},
            artifacts=[ArtifactReference(path=config.mode or "notes.txt", label="Notes")],
        )


class Reaching:
    """Explores `reach`, then scores the frozen policy. $CRASH_AT is the seed before which it raises."""

    name = "reaching"
    config_model = Config

    def run(self, config, context):
        stage = {"benchmark": reach(), "task": "near"}

        def debug(policy, number, folder):
            if config.mode == "broken callback":
                raise KeyError("the scorer's secret")
            return context.runtime.execute(policy, timeout_s=20, seed=0, **stage).trial

        with suppress(InfrastructureError):
            explored = context.runtime.explore(
                evaluation_protocol="Each held-out seed counts once.",
                task_input=os.environ.get("TASK_INPUT", "Touch the target."),
                submit_debug_trial=debug,
                max_submissions=2,
                **stage,
            )
            executions = []
            for seed in config.seeds if explored.policy else ():
                if os.environ.get("CRASH_AT") == str(seed):
                    raise RuntimeError("the scorer fell over")
                executions.append(context.runtime.execute(explored.policy, timeout_s=20, seed=seed, **stage))
            return EvaluationReport(
                native_result={
                    "status": explored.status,
                    "trials": [trial.outcome.success for trial in explored.trials],
                    "heldout": [[each.trial.run_id, each.status, each.success] for each in executions],
                }
            )
        return EvaluationReport()


class Careless:
    """Takes an episode that the world's crash ended for one that the policy failed."""

    name = "careless"
    config_model = Config

    def run(self, config, context):
        faulty = reach(fault="raise")
        policy = PolicyArtifact(*config.policy)
        execution = context.runtime.execute(policy, timeout_s=20, benchmark=faulty, task="near", seed=1)
        return EvaluationReport(native_result=execution.status)


ECHO, REACHING, CARELESS = Echo(), Reaching(), Careless()
