"""The commands, and the exit codes."""

import importlib
import signal
import sys
from typing import Annotated

import typer

from dimos_policy.errors import InfrastructureError, Refused

# The modules that each command needs. Only those are imported, so that a small command starts fast.
_MODULES = {
    "demo": ("evaluate",),
    "eval": ("evaluate",),
    **dict.fromkeys(("freeze", "replay", "api"), ("policies",)),
    "repl": ("repl",),
    **dict.fromkeys(("report", "verify", "compare"), ("review",)),
    "plugin": ("plugin",),
    **dict.fromkeys(("setup", "doctor"), ("install",)),
}


def build_app(command: str | None = None) -> typer.Typer:
    """With every command, unless `command` names one."""
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    everything = dict.fromkeys(name for names in _MODULES.values() for name in names)
    for name in _MODULES.get(command or "", everything):
        module = importlib.import_module(f"dimos_policy.cli.{name}")
        if name == "evaluate":
            evaluations = typer.Typer(
                no_args_is_help=True, help="Run and list evaluations.", rich_markup_mode=None
            )
            app.command("demo")(module.demo)
            app.add_typer(evaluations, name="eval")
            evaluations.command("run")(module.run)
            evaluations.command("list")(module.list_)
            evaluations.command("space")(importlib.import_module("dimos_policy.cli.space").space)
        elif name == "policies":
            for each in ("freeze", "replay", "api"):
                app.command(each)(getattr(module, each))
        else:
            module.register(app)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"dimos-policy {version('dimos-policy')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Evaluate agent-written robot policies: explore, freeze, score held-out, replay.

    Exit 0: it ran, whatever the score. 1: infrastructure failed. 2: refused before anything ran. 130: interrupted.
    """


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        build_app(next(iter(sys.argv[1:]), None))(prog_name="dimos-policy")
    except KeyboardInterrupt:
        sys.exit(130)
    except Refused as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(2)
    except InfrastructureError as error:
        print(f"{error}\n{error.log}".rstrip(), file=sys.stderr)
        sys.exit(1)


def _interrupt(*_: object) -> None:
    # A second signal ends the command at once. Its processes follow by themselves, and the journal is safe.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt
