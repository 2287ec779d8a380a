"""The commands, and the exit codes."""

import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from dimos_policy.cli import evaluate, install, plugin, policies, repl, review
from dimos_policy.errors import InfrastructureError, Refused

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
evaluations = typer.Typer(no_args_is_help=True, help="Run and list evaluations.", rich_markup_mode=None)

app.command("demo")(evaluate.demo)
app.add_typer(evaluations, name="eval")
evaluations.command("run")(evaluate.run)
evaluations.command("list")(evaluate.list_)
app.command("freeze")(policies.freeze)
app.command("replay")(policies.replay)
app.command("api")(policies.api)
for module in (repl, review, plugin):
    module.register(app)
app.command("setup")(install.setup)
app.command("doctor")(install.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dimos-policy {version('dimos-policy')}")
        raise typer.Exit


@app.callback()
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
        app(prog_name="dimos-policy")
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
