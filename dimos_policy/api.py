"""The commands as functions. Where a command exits 2, these raise `Refused`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.evaluations import freezing
from dimos_policy.evaluations.replay import replay as replay_policies
from dimos_policy.evaluations.run import Request, run_evaluation
from dimos_policy.evaluations.settings import Clock, make_settings
from dimos_policy.progress import LineProgress, Progress
from dimos_policy.review.compare import Comparison, compare_runs
from dimos_policy.review.export import export_table
from dimos_policy.review.report import add_report, write_report
from dimos_policy.review.run import PathLike, Run, load_run
from dimos_policy.review.verify import Verification, verify_run
from dimos_policy.seeds import parse_seeds
from dimos_policy.store.records import Isolation, RunRecord
from dimos_policy.store.run_directory import RUN_FILE
from dimos_policy.text import user_path

__all__ = [
    "Comparison",
    "Run",
    "Verification",
    "compare",
    "evaluate",
    "export",
    "freeze_file",
    "load_run",
    "replay",
    "report",
    "verify",
]

Seeds = str | int | Iterable[int]


def evaluate(
    target: PathLike,
    output: PathLike,
    *,
    tasks: str | Sequence[str] = (),
    seeds: Seeds | None = None,
    repeats: int | None = None,
    agent: str = "pi",
    agent_settings: Mapping[str, Any] | None = None,
    config: Mapping[str, Any] | None = None,
    workers: int | None = None,
    parallel_agents: int | None = None,
    timeout: float | None = None,
    isolation: Isolation = "sandbox",
    clock: Clock = "lockstep",
    ray: str | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """`eval run`. `config` is `--set evaluation.KEY`, and `agent_settings` every other `--set`.

    A run that infrastructure failed is published, and raises `InfrastructureError`.
    """
    given = {"tasks": _list(tasks) or None, "heldout_seeds": _seeds(seeds), "repeats": repeats}
    values = dict(config or {})
    for key, value in given.items():
        if value is not None and values.setdefault(key, value) is not value:
            raise Refused(f"config has {key!r}, which is also given by an argument. Keep one.")
    conditions = make_settings(
        workers=workers,
        parallel_agents=parallel_agents,
        timeout=timeout,
        isolation=isolation,
        clock=clock,
        ray=ray,
        resume=resume,
    )
    request = Request(str(target), user_path(output), agent, agent_settings or {}, values, conditions)
    return _published(run_evaluation(request, _progress(quiet), add_report), output)


def freeze_file(
    file: PathLike,
    output: PathLike,
    *,
    benchmark: str,
    task: str | None = None,
    data: Sequence[PathLike] = (),
    config: Mapping[str, Any] | None = None,
    isolation: Isolation = "sandbox",
) -> Path:
    """`freeze`. Returns the artifact's folder."""
    files, conditions = [user_path(each) for each in data], make_settings(isolation=isolation)
    freezing.freeze_file(
        user_path(file), benchmark, task, user_path(output), data=files, config=config, settings=conditions
    )
    return user_path(output)


def replay(
    policies: Run | PathLike,
    output: PathLike,
    *,
    seeds: Seeds | None = None,
    benchmark: str | None = None,
    tasks: str | Sequence[str] = (),
    count_missing: bool = False,
    allow_seen: bool = False,
    config: Mapping[str, Any] | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    isolation: Isolation = "sandbox",
    clock: Clock = "lockstep",
    ray: str | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Score an artifact, a run's policies or a folder of them. The rest is as for `evaluate`."""
    record = replay_policies(
        _path(policies),
        user_path(output),
        _seeds(seeds),
        make_settings(
            workers=workers, timeout=timeout, isolation=isolation, clock=clock, ray=ray, resume=resume
        ),
        _progress(quiet),
        allow_seen=allow_seen,
        benchmark=benchmark,
        tasks=_list(tasks),
        count_missing=count_missing,
        config=config,
        finish=add_report,
    )
    return _published(record, output)


def verify(
    run: Run | PathLike,
    *,
    rerun: bool = False,
    benchmark: str | None = None,
    workers: int | None = None,
    isolation: Isolation = "sandbox",
    ray: str | None = None,
    quiet: bool = False,
) -> Verification:
    """The result is true if the run holds."""
    conditions = make_settings(workers=workers, isolation=isolation, ray=ray)
    return verify_run(_path(run), conditions, _progress(quiet), rerun=rerun, benchmark=benchmark)


def compare(a: Run | PathLike, b: Run | PathLike) -> Comparison:
    """B's success rate minus A's."""
    return compare_runs(load_run(_path(a)), load_run(_path(b)))


def report(
    run: Run | PathLike,
    output: PathLike | None = None,
    *,
    videos: str | Sequence[str] = (),
    default_videos: bool = True,
    benchmark: str | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> Path:
    """Write the page, by default as the run's `report.html`. Each of `videos` is "TASK:SEEDS"."""
    path, _ = write_report(
        load_run(_path(run)),
        None if output is None else user_path(output),
        make_settings(workers=workers),
        _progress(quiet),
        videos=_list(videos),
        default_videos=default_videos,
        benchmark=benchmark,
    )
    return path


def export(run: Run | PathLike, format: Literal["csv", "markdown", "latex"] = "markdown") -> str:
    """The run's scores as a table."""
    return export_table(load_run(_path(run)), format)


def _published(record: RunRecord, output: PathLike) -> Run:
    if record.status != "completed":
        raise InfrastructureError(
            f"The run in {output} failed. {record.error}\nWith resume=True, the same call redoes only what was lost."
        )
    folder = user_path(output)
    # A single case keeps no run.json.
    return load_run(folder) if (folder / RUN_FILE).is_file() else Run(folder, record)


def _path(run: Run | PathLike) -> Path:
    return run.path if isinstance(run, Run) else user_path(run)


def _list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _seeds(seeds: Seeds | None) -> tuple[int, ...] | None:
    try:
        return None if seeds is None else parse_seeds(seeds)
    except ValueError as error:
        raise Refused(f"seeds: {error}") from None


def _progress(quiet: bool) -> Progress:
    return Progress() if quiet else LineProgress()
