"""`demo`, `eval run` and `eval list`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from dimos_policy.builtin.demo import demo_request
from dimos_policy.cli import options
from dimos_policy.cli.summary import run_and_print
from dimos_policy.cli.terminal import progress_for
from dimos_policy.evaluations.run import Request, plan_evaluation, run_evaluation
from dimos_policy.evaluations.settings import make_settings
from dimos_policy.evaluations.target import list_evaluations
from dimos_policy.review.report import add_report

_AGENTS = (
    "pi, script, external, or your own as module:attr. For cases, also question_answer, blind and mcp_client."
)


def demo(
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, runs/demo.")] = None,
    workers: options.Workers = None,
    isolation: options.Isolation = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """The whole loop with no key, on a scripted agent."""
    request = demo_request(output, make_settings(workers=workers, isolation=isolation, resume=resume))
    run_and_print(lambda: run_evaluation(request, progress_for(quiet), add_report), request.output, as_json)


def run(
    target: Annotated[
        str,
        typer.Argument(help="A name from `eval list`, module:attr, file.py:attr, spec.json or case.json."),
    ],
    output: options.Output,
    task: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Tasks or cases to run. May be repeated.")
    ] = None,
    seeds: options.Seeds = None,
    tags: Annotated[
        list[str] | None, typer.Option(help="Run a suite's cases that have any of these tags.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Run a suite's first N such cases.")] = None,
    agent: Annotated[str, typer.Option("--agent", "--agent.backend", help=_AGENTS)] = "pi",
    settings: options.Settings = None,
    model: Annotated[str | None, typer.Option("--agent.model", help="By default, gpt-5.6-luna.")] = None,
    thinking_level: Annotated[
        str | None, typer.Option("--agent.thinking-level", help="By default, medium.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option("--agent.api-key-env", help="The key's variable.")
    ] = None,
    base_url: Annotated[str | None, typer.Option("--agent.base-url", help="The provider's address.")] = None,
    workers: options.Workers = None,
    timeout: options.Timeout = None,
    isolation: options.Isolation = None,
    clock: options.Clock = None,
    ray: options.Ray = None,
    repeats: Annotated[int | None, typer.Option(help="Explore each task this many times.")] = None,
    resume: options.Resume = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the settings and the most it could spend.")
    ] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Let an agent explore each task, and score its frozen policy on held-out scenes. Or grade it on cases."""
    agent_settings, config = options.read_settings(settings)
    agent_flags = {
        "model": model,
        "thinking_level": thinking_level,
        "api_key_env": api_key_env,
        "base_url": base_url,
    }
    target_flags = {
        "tasks": task or None,
        "tags": tags or None,
        "limit": limit,
        "repeats": repeats,
        "heldout_seeds": None if seeds is None else options.read_seeds(seeds),
    }
    request = Request(
        target,
        output,
        agent,
        options.merge(agent_settings, agent_flags),
        options.merge(config, target_flags, "evaluation."),
        make_settings(
            workers=workers, timeout=timeout, isolation=isolation, clock=clock, ray=ray, resume=resume
        ),
    )
    if dry_run:
        print(json.dumps(plan_evaluation(request, progress_for(quiet)), indent=2, default=str))
    else:
        run_and_print(lambda: run_evaluation(request, progress_for(quiet), add_report), output, as_json)


def list_(as_json: options.Json = False) -> None:
    """The installed benchmarks, suites and evaluations."""
    listings = list_evaluations()
    if as_json:
        print(json.dumps([dataclasses.asdict(each) for each in listings], indent=2))
        return
    width = max((len(each.name) for each in listings), default=0)
    for each in listings:
        print(f"{each.name:<{width}}  {each.kind:<10}  {each.detail}  [{each.provider}]")
