"""`eval space`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dimos_policy.cli import options
from dimos_policy.cli.summary import run_and_print
from dimos_policy.cli.terminal import progress_for
from dimos_policy.evaluations.adapters.flow import read_sample_config
from dimos_policy.evaluations.run import Request, plan_evaluation, run_evaluation
from dimos_policy.evaluations.settings import make_settings
from dimos_policy.install.space import space_adapter
from dimos_policy.review.report import add_report


def space(
    task: Annotated[
        str, typer.Option(metavar="NAME", help="A question task, such as PTT_text or MRT_vision.")
    ],
    output: options.Output,
    groups: Annotated[
        int | None, typer.Option(metavar="N", help="Stimuli to sample, four questions each. By default, all.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Of the sample. By default, drawn.")] = None,
    tools: Annotated[
        str | None, typer.Option(help='Pi\'s: "python_exec" by default, "shell", or "none" as in the paper.')
    ] = None,
    retries: Annotated[
        int | None, typer.Option(metavar="N", help="Ask again when infrastructure loses a question (0).")
    ] = None,
    source: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A clean checkout of SPACE. By default, fetched.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Its archive or folder. By default, fetched: 3.6 GB.")
    ] = None,
    agent: Annotated[
        str, typer.Option("--agent", "--agent.backend", help="pi, or any other agent that takes cases.")
    ] = "pi",
    settings: options.Settings = None,
    model: Annotated[str | None, typer.Option("--agent.model", help="By default, gpt-5.6-luna.")] = None,
    thinking_level: Annotated[
        str | None, typer.Option("--agent.thinking-level", help="By default, medium.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option("--agent.api-key-env", help="The key's variable.")
    ] = None,
    base_url: Annotated[str | None, typer.Option("--agent.base-url", help="The provider's address.")] = None,
    workers: Annotated[int | None, typer.Option(help="Questions at once. By default, one a core.")] = None,
    isolation: options.Isolation = None,
    resume: options.Resume = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Fetch and check all, and print the most it could spend.")
    ] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Put a task of Apple's SPACE benchmark to an agent, and score it with SPACE's own code."""
    progress, (agent_settings, config) = progress_for(quiet), options.read_settings(settings)
    agent_flags = {
        "model": model,
        "thinking_level": thinking_level,
        "api_key_env": api_key_env,
        "base_url": base_url,
        "tools": tools,
    }
    config = options.merge(config, {"groups": groups, "seed": seed, "retries": retries}, "evaluation.")
    request = Request(
        space_adapter(task, read_sample_config(config, "option").groups, source, data, progress),
        output,
        agent,
        ({"tools": "python_exec"} if agent == "pi" else {}) | options.merge(agent_settings, agent_flags),
        config,
        make_settings(workers=workers, isolation=isolation, resume=resume),
    )
    if dry_run:
        print(json.dumps(plan_evaluation(request, progress), indent=2, default=str))
    else:
        run_and_print(lambda: run_evaluation(request, progress, add_report), output, as_json)
