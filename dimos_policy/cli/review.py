"""`report`, `verify` and `compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dimos_policy.cli import options
from dimos_policy.cli.terminal import progress_for, stray_prints_aside
from dimos_policy.errors import Refused, unknown
from dimos_policy.evaluations.settings import make_settings
from dimos_policy.progress import printable
from dimos_policy.review.export import FORMATS, export_table
from dimos_policy.review.report import check_destination, save, write_report
from dimos_policy.review.run import load_run
from dimos_policy.review.wording import REPORT_FILE

_Run = Annotated[Path, typer.Argument(help="A run directory.")]
_Benchmark = Annotated[
    str | None,
    typer.Option(metavar="TARGET", help="The run's benchmark, if it has moved or is not one of yours."),
]
_SUFFIXES = {".csv": "csv", ".md": "markdown", ".tex": "latex"}


def register(app: typer.Typer) -> None:
    for command in (report, verify, compare):
        app.command()(command)


def report(
    run: _Run,
    form: Annotated[
        str | None, typer.Option("--format", help="html, or a table: csv, markdown or latex.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default, the run's report.html; for a table, stdout."),
    ] = None,
    video: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK:SEEDS", help="Also render these episodes. May be repeated."),
    ] = None,
    no_videos: Annotated[bool, typer.Option("--no-videos", help="Render none but those of --video.")] = False,
    benchmark: _Benchmark = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Write a run's report.html again, or export its scores as a table."""
    form = form or _SUFFIXES.get(output.suffix.lower() if output else "", "html")
    if form not in ("html", *FORMATS):
        raise unknown("format", form, ("html", *FORMATS))
    opened = load_run(run)
    if form == "html":
        with stray_prints_aside():
            path, problems = write_report(
                opened,
                output,
                make_settings(workers=workers),
                progress_for(quiet),
                videos=video or (),
                default_videos=not no_videos,
                benchmark=benchmark,
            )
        print(json.dumps({"report": str(path), "problems": problems}) if as_json else f"Report:  {path}")
        raise typer.Exit(1 if video and problems else 0)
    if video or (output and output.name == REPORT_FILE):
        raise Refused(f"--format {form} gives a table, so it takes no --video and is no {REPORT_FILE}.")
    table = export_table(opened, form)
    if output is not None:
        save(check_destination(opened, output), table.encode("utf-8", "replace"))
    if as_json:
        print(json.dumps({"format": form, "table": table}))
    else:
        print(printable(table).rstrip("\n") if output is None else f"Table:   {output}")


def verify(
    run: _Run,
    rerun: Annotated[bool, typer.Option("--rerun", help="Also run each policy again.")] = False,
    benchmark: _Benchmark = None,
    workers: options.Workers = None,
    isolation: options.Isolation = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Check a run's digests and totals, and simulate its action logs again. Exit 1 if it does not hold."""
    from dimos_policy.review.verify import verify_run

    settings = make_settings(workers=workers, isolation=isolation, ray=ray)
    with stray_prints_aside():
        result = verify_run(run, settings, progress_for(quiet), rerun=rerun, benchmark=benchmark)
    print(result.model_dump_json(indent=2) if as_json else printable(result))
    raise typer.Exit(0 if result.ok else 1)


def compare(a: _Run, b: _Run, as_json: options.Json = False) -> None:
    """Is B better than A? Episodes are paired by task and seed, and cases by their id."""
    from dimos_policy.review.compare import compare_runs

    result = compare_runs(load_run(a), load_run(b))
    print(result.model_dump_json(indent=2) if as_json else printable(result))
