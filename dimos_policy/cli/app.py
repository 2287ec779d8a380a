"""The commands, and the exit codes."""

import importlib
import signal
import sys
from typing import Annotated

import typer

from dimos_policy.cli.command import Command, as_command
from dimos_policy.cli.terminal import open_streams
from dimos_policy.errors import InfrastructureError, Refused

# The module that registers each command. Only that is imported, so that a small command starts fast.
_MODULES = {
    **dict.fromkeys(("demo", "eval"), "evaluate"),
    **dict.fromkeys(("freeze", "replay", "api"), "policies"),
    "repl": "repl",
    **dict.fromkeys(("report", "verify", "compare"), "review"),
    "plugin": "plugin",
    **dict.fromkeys(("setup", "doctor"), "install"),
}


def build_app(command: str | None = None) -> typer.Typer:
    """With every command, unless `command` names one."""
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for name in [_MODULES[command]] if command in _MODULES else dict.fromkeys(_MODULES.values()):
        importlib.import_module(f"dimos_policy.cli.{name}").register(app)
    for group in (app, *(each.typer_instance for each in app.registered_groups if each.typer_instance)):
        for each in group.registered_commands:
            assert each.callback is not None
            each.cls, each.callback = Command, as_command(each.callback)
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
    open_streams()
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
