"""`eval run`: from a target to a published run."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dimos_policy.episode.machine import refuse_unfit_machine
from dimos_policy.errors import Refused
from dimos_policy.evaluations.adapters.adapter import BenchmarkAdapter
from dimos_policy.evaluations.adapters.flow import AdapterFlow
from dimos_policy.evaluations.benchmark import Benchmark, select_tasks
from dimos_policy.evaluations.cases.case import Suite
from dimos_policy.evaluations.cases.case_file import SingleCase
from dimos_policy.evaluations.cases.flow import CaseFlow, read_suite_config
from dimos_policy.evaluations.cases.single import SingleCaseFlow
from dimos_policy.evaluations.flow import Finish, Flow, Services, conduct, open_services
from dimos_policy.evaluations.free_form import FreeFormFlow
from dimos_policy.evaluations.policy_config import read_config
from dimos_policy.evaluations.policy_flow import PolicyFlow
from dimos_policy.evaluations.settings import RunSettings, make_agent
from dimos_policy.evaluations.target import resolve
from dimos_policy.progress import Progress
from dimos_policy.store.records import RunRecord
from dimos_policy.store.run_directory import check_output


@dataclass(frozen=True)
class Request:
    target: str | BenchmarkAdapter
    output: Path
    agent: str = "pi"
    agent_settings: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    """Laid over the configuration in a spec."""
    settings: RunSettings = field(default_factory=RunSettings)


def run_evaluation(request: Request, progress: Progress, finish: Finish | None = None) -> RunRecord:
    with _prepared(request, progress) as (flow, output, services):
        return conduct(flow, output, services, flow.cut_down if isinstance(flow, SingleCaseFlow) else finish)


def plan_evaluation(request: Request, progress: Progress) -> dict[str, Any]:
    """The resolved settings and the most that the run could spend. It refuses all that a run would."""
    with _prepared(request, progress) as (flow, _, services):
        conditions = request.settings.model_dump(exclude={"resume"}) | {"workers": services.pool.size}
        return {"kind": flow.kind, **flow.specification(), **conditions, **flow.estimate()}


@contextlib.contextmanager
def _prepared(request: Request, progress: Progress) -> Iterator[tuple[Flow, Path, Services]]:
    """The cheapest refusals come first."""
    target = resolve(request.target)
    target = dataclasses.replace(target, config={**target.config, **request.config})
    subject = target.subject
    defaults = {"tools": "python_exec"} if isinstance(subject, SingleCase) and request.agent == "pi" else {}
    for_cases = isinstance(subject, Suite | SingleCase | BenchmarkAdapter)
    if for_cases and (request.settings.ray or request.settings.clock != "lockstep"):
        raise Refused("Cases run on this machine, in lockstep. Drop --ray and --clock.")
    if isinstance(subject, Benchmark) and {"tags", "limit"} & request.config.keys() - subject.options.keys():
        raise Refused(
            f"--tags and --limit choose a suite's cases, and {subject.name} is a benchmark. Use --task."
        )
    agent, limits = make_agent(request.agent, {**defaults, **request.agent_settings}, for_cases)
    output = check_output(request.output, request.settings.resume)
    if not for_cases:  # A case checks as its tools are set up, since it may need none.
        refuse_unfit_machine(request.settings.timeout)
    with (
        open_services(request.settings, progress, agent.secret_names()) as services,
        contextlib.closing(agent),
    ):
        flow: Flow
        if isinstance(subject, Suite | SingleCase):
            selection = read_suite_config(target.config, target.source)
            if isinstance(subject, Suite):
                flow = CaseFlow(subject, selection, agent, limits, services)
            else:
                flow = SingleCaseFlow(subject, selection, agent, limits, services)
        elif isinstance(subject, BenchmarkAdapter):
            flow = AdapterFlow(target, agent, limits, services, output)
        elif isinstance(subject, Benchmark):
            config = read_config(subject, target.config, target.source)
            select_tasks(subject, config.tasks, config.options)
            agent.check()
            flow = PolicyFlow(subject, target.reference, config, agent, limits, services)
        else:
            flow = FreeFormFlow(subject, target, agent, limits, services)
            agent.check()
        yield flow, output, services
