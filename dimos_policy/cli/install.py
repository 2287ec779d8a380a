"""`setup` and `doctor`."""

import dataclasses
import json
from typing import Annotated

import typer

from dimos_policy.cli import options
from dimos_policy.cli.terminal import show
from dimos_policy.install import doctor as machine
from dimos_policy.progress import progress_for


def setup(
    component: Annotated[str, typer.Argument(help=", ".join(machine.COMPONENTS))],
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Install an optional part into your cache folder."""
    machine.setup(component, progress_for(quiet))
    show(json.dumps({"component": component, "ready": True}) if as_json else f"{component} is ready.")


def doctor(as_json: options.Json = False) -> None:
    """Say what is missing, and how to get it. Exits 1 only if every run would need it."""
    findings = machine.examine()
    if as_json:
        show(json.dumps([dataclasses.asdict(each) for each in findings], indent=2))
    else:
        width = max(len(each.name) for each in findings)
        for each in findings:
            show(f"{'ok' if each.ok else 'MISSING':<7}  {each.name:<{width}}  {each.detail}")
            if not each.ok:
                show(f"{'':<{width + 11}}Needed for {each.needed_for}. Fix: {each.fix}")
    if any(not each.ok and each.needed_for == machine.ESSENTIAL for each in findings):
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(setup)
    app.command()(doctor)
