"""`repl`: an exploration for a person or a shell-driven agent, one cell a command."""

import dataclasses
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from dimos_policy.agents.external.background import BackgroundRun, Reply
from dimos_policy.cli.terminal import show
from dimos_policy.errors import Refused
from dimos_policy.progress import printable
from dimos_policy.text import read_text

_MAX_CELL_BYTES = 1 << 20
_NOT_PASSED_ON = ("--agent", "--agent.backend", "--dry-run")
_USAGE = """

# From the shell

`python_exec` is this command. Each use of it is a turn, and `--timeout-s S` gives a cell more than 60 s.

```sh
dimos-policy repl exec {place} <<'EOF'
print("any Python")
EOF
```

A picture is saved as a file and printed as `[image: PATH]`: open it to see it. A cell that submits a policy
may take minutes. If the command is cut short, the cell goes on: do not send it again, but wait for its output
with `dimos-policy repl last {place}`.

End with `dimos-policy repl finish {place} 'Your final reply.'`"""

Run = Annotated[Path, typer.Argument(metavar="DIR", help="The --output of `repl start`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else, on stdout.")]

commands = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Explore a task from the shell, one cell a command."
)


def register(app: typer.Typer) -> None:
    app.add_typer(commands, name="repl")


@commands.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def start(
    context: typer.Context,
    target: Annotated[str, typer.Argument(help="As for `eval run`.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="Where the result goes.")],
    blind: Annotated[
        bool, typer.Option("--blind", help="`finish` never waits for or shows the score.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Begin `eval run` in the background, and print the task. It takes that command's flags, such as --task."""
    for argument in context.args:
        if argument.partition("=")[0] in _NOT_PASSED_ON:
            raise Refused(
                f"`repl start` does not take {argument}: you are the agent. Use `eval run` for that."
            )
    try:
        BackgroundRun(output).start([target, *context.args], blind)
    except KeyboardInterrupt:
        print(
            "The run goes on starting. `repl prompt` waits for it, and `repl stop` ends it.", file=sys.stderr
        )
        raise
    prompt(output, as_json)


@commands.command()
def prompt(output: Run, as_json: Json = False) -> None:
    """Print the current task. It costs no turn."""
    run = BackgroundRun(output)
    if not _show_prompt(run, as_json):
        _refuse_as_over(run)


@commands.command("exec")
def exec_(
    output: Run,
    code: Annotated[str | None, typer.Argument(help="The cell. By default, it is read from stdin.")] = None,
    file: Annotated[Path | None, typer.Option(help="Read the cell from this file.")] = None,
    timeout_s: Annotated[
        float | None, typer.Option(metavar="S", help="Interrupt the cell after this long (60).")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run one cell, and print its output. Images are saved as files. A cell that raises still exits 0."""
    arguments: dict[str, object] = {"code": _read_cell(code, file)}
    if timeout_s is not None:
        arguments["timeout_s"] = timeout_s
    _call_and_show(BackgroundRun(output), "python_exec", arguments, as_json)


@commands.command()
def last(output: Run, as_json: Json = False) -> None:
    """Wait for the latest cell and print its output again, as after an `exec` that was cut short."""
    _call_and_show(BackgroundRun(output), "last_result", {}, as_json)


@commands.command()
def finish(
    output: Run,
    answer: Annotated[str, typer.Argument(help="Your final reply. A case grades it.")] = "",
    wait: Annotated[bool, typer.Option(help="Wait for the held-out score, and print it.")] = True,
    as_json: Json = False,
) -> None:
    """End the task and freeze its policy. Then print the run's next task or, after the last, its score."""
    run = BackgroundRun(output)
    reply = run.call("finish", {"answer": answer})
    if reply is not None and reply.is_error:
        print(printable(reply.text), file=sys.stderr)
    if _show_prompt(run, as_json):
        return
    if wait and not run.blind:
        summary, record = run.result()
        show(record if as_json else summary)
        return
    if not run.running:
        run.result()
    note = "The exploration is over. The run finishes by itself, in the background."
    _show(Reply(note, (), False), as_json)


@commands.command()
def stop(output: Run) -> None:
    """Interrupt the run without scoring it. `repl start` with --resume continues it."""
    run = BackgroundRun(output)
    was_running = run.running
    run.interrupt()
    run.wait()
    show("Stopped." if was_running else "The run had already ended.")


def _read_cell(code: str | None, file: Path | None) -> str:
    if code is not None and file is not None:
        raise Refused("The cell is given both as an argument and by --file. Keep one.")
    if file is not None:
        code = read_text(file, what="cell file", max_bytes=_MAX_CELL_BYTES)
    elif code in (None, "-"):
        if sys.stdin.isatty():
            print("Type the cell, then Ctrl-D.", file=sys.stderr)
        data = sys.stdin.buffer.read(_MAX_CELL_BYTES + 1)
        if len(data) > _MAX_CELL_BYTES:
            raise Refused("The cell is larger than 1 MiB. Send it in parts.")
        try:
            code = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Refused("The cell on stdin is not UTF-8. Convert it, or pass it by --file.") from None
    if not code or not code.strip():
        raise Refused("The cell is empty. Give it as an argument, by --file, or on stdin.")
    return code


def _call_and_show(run: BackgroundRun, tool: str, arguments: dict[str, object], as_json: bool) -> None:
    reply = run.call(tool, arguments)
    if reply is None:
        _refuse_as_over(run)
    _show(reply, as_json)


def _show_prompt(run: BackgroundRun, as_json: bool) -> bool:
    """Whether there is one."""
    reply = run.call("get_task", {})
    if reply is None or reply.is_error:
        return False
    usage = _USAGE.format(place=shlex.quote(str(run.output)))
    _show(dataclasses.replace(reply, text=reply.text + usage), as_json)
    return True


def _refuse_as_over(run: BackgroundRun) -> NoReturn:
    if not run.running:
        run.result()
    raise Refused(
        "The exploration is over: it was finished, or its turns or time ran out. Its policy, if it had one, is "
        "frozen, and `repl finish` reports on the run."
    )


def _show(reply: Reply, as_json: bool) -> None:
    show(json.dumps(dataclasses.asdict(reply), indent=2) if as_json else printable(reply.text))
