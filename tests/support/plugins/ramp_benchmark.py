from dataclasses import replace

from pydantic import BaseModel

from dimos_policy import Agent, AgentResult, Benchmark, EvalCase, EvaluationReport, Sim, Usage

BENCHMARK = Benchmark(
    name="ramp",
    world="ramp_world:Ramp",
    tasks=["plain", "same", "ahead", "held", "stepped"],
    heldout_seeds="0-3",
)
BORROWED = replace(BENCHMARK, name="tabletop")
SUITE = [
    EvalCase(f"{task}-{seed}", "Pass the flag.", Sim(BENCHMARK, task, seed), lambda outcome: True)
    for task, seed in [("same", 0), ("same", 1), ("same", 2), ("ahead", 0), ("ahead", 1)]
] + [EvalCase("other-question", "Where is the flag?", Sim(BENCHMARK, "same", 0), lambda outcome: True)]

_CELL = """
def policy(app: Dimos) -> None:
    while True:
        app.Robot.step([1.0])

submit_policy(policy)
"""


class Driver(Agent):
    """Submits a policy that drives on. In a case, it does nothing."""

    name = "driver"
    submits: bool = True
    patience: int = 1

    def describe(self):
        return {"name": "pi"}

    def run(self, prompt, tools, limits):
        if self.submits:
            tools[0].call({"code": _CELL})
        return AgentResult([], "Done.", Usage(), "answer")


class Config(BaseModel):
    episodes: int = 2


class FreeForm:
    name = "free"
    config_model = Config

    def run(self, config, context):
        def execute(policy, task, seed):
            return context.runtime.execute(policy, timeout_s=20, benchmark=BENCHMARK, task=task, seed=seed)

        explored = context.runtime.explore(
            evaluation_protocol="Each seed counts.",
            task_input="Pass the flag.",
            submit_debug_trial=lambda policy, *_: execute(policy, "ahead", 1001).trial,
            benchmark=BENCHMARK,
            task="ahead",
        )
        seeds = range(config.episodes)
        results = {
            task: [execute(explored.policy, task, n).success for n in seeds] for task in ("ahead", "same")
        }
        return EvaluationReport(native_result=results | {"trial": explored.trials[0].outcome.success})


FREE = FreeForm()
