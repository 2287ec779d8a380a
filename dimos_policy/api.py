"""The one way in. Each command parses its flags, calls one of these functions, and prints.

Where a command exits 2, its function raises `Refused`. Where it exits 1, it raises `InfrastructureError`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from dimos_policy.agents.agent import Agent
from dimos_policy.errors import Refused, RunFailed
from dimos_policy.evaluations.flows import open_flow, open_replay
from dimos_policy.evaluations.policies import freezing, plugin_check
from dimos_policy.evaluations.policies.benchmark import Benchmark
from dimos_policy.evaluations.policies.plugin_check import CheckReport
from dimos_policy.evaluations.runner.flow import AgentFlow, Flow, run_flow
from dimos_policy.evaluations.runner.settings import Clock, make_settings
from dimos_policy.evaluations.target import Given, resolve, resolve_benchmark
from dimos_policy.progress import progress_for
from dimos_policy.review.compare import Comparison, compare_runs
from dimos_policy.review.export import export_table
from dimos_policy.review.page.report import add_report, write_report
from dimos_policy.review.run import PathLike, Run, load_run
from dimos_policy.review.verify import Verification, verify_run
from dimos_policy.seeds import parse_seeds
from dimos_policy.store.records import Isolation
from dimos_policy.store.run_directory import RUN_FILE
from dimos_policy.text import user_path

Seeds = str | int | Iterable[int]


def evaluate(
    target: Given,
    output: PathLike,
    *,
    tasks: str | Sequence[str] = (),
    seeds: Seeds | None = None,
    repeats: int | None = None,
    agent: str | Agent | type[Agent] = "pi",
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
    """Let an agent explore each task of a benchmark, and score the policies that it freezes. This is `eval run`.

    Given a suite, an adapter or an `Evaluation`, it runs the agent on that instead.

    Args:
        target: A name from `eval list`, `module:attr`, `file.py:attr`, or the path of a `spec.json` or a
            `case.json`. Or the object: a `Benchmark`, a list of `EvalCase`, a `BenchmarkAdapter` or an
            `Evaluation`. A benchmark that is defined in a script or a notebook cannot be found again by name, so
            pass it to `replay`, `verify` and `report` too.
        output: The run directory to write. It must be absent or empty.
        tasks: Names or globs of tasks, or of a suite's cases. By default, the benchmark's `default_tasks`.
        seeds: The held-out seeds, as in `"0-49"` or `range(50)`. By default, the benchmark's own.
        repeats: How many times each task is explored, each time from nothing. By default, once.
        agent: `"pi"`, `"script"`, `"external"`, an agent for cases, or your own `Agent`: its class, an instance,
            `module:attr` or `file.py:attr`.
        agent_settings: The agent's settings, such as `model`, and its limits: `max_turns`, `max_cost_usd` and
            `timeout_s`. This is `--set KEY=VALUE`.
        config: The target's settings, such as `max_trials`, `horizon` and a world's options. This is
            `--set evaluation.KEY=VALUE`.
        workers: Episodes at once. By default, as many as the cores and the memory allow.
        parallel_agents: Explorations or cases at once. By default 4, or `workers` if that is fewer.
        timeout: The CPU seconds that a policy may use in an episode. By default, 60.
        isolation: `"sandbox"`, or `"process"` to run agent-written code unconfined, which the result then says.
        clock: `"lockstep"`, or `"realtime"`, under which the world runs on while the policy thinks.
        ray: The address of a Ray cluster to run the episodes on.
        resume: Continue the interrupted or failed run in `output`.
        quiet: Show no progress on stderr.

    Returns:
        The finished run, whatever its score.

    Raises:
        Refused: An argument is wrong or something is missing. Nothing was run or written.
        InfrastructureError: The run failed through no fault of the policy's. It is kept, and can be resumed.
    """
    with _open(
        target,
        output,
        tasks=tasks,
        seeds=seeds,
        repeats=repeats,
        agent=agent,
        agent_settings=agent_settings,
        config=config,
        quiet=quiet,
        workers=workers,
        parallel_agents=parallel_agents,
        timeout=timeout,
        isolation=isolation,
        clock=clock,
        ray=ray,
        resume=resume,
    ) as flow:
        return _publish(flow, output)


def plan(target: Given, output: PathLike, **arguments: Any) -> dict[str, Any]:
    """Check all that `evaluate` would, and say what it would do. This is `eval run --dry-run`.

    Args:
        target: As for `evaluate`.
        output: As for `evaluate`. Nothing is written there.
        **arguments: Any other argument of `evaluate`.

    Returns:
        The resolved settings, the amount of work, and `max_cost_usd`, the most that the run could spend.
    """
    with _open(target, output, **arguments) as flow:
        return flow.plan()


def freeze_file(
    file: PathLike,
    output: PathLike,
    *,
    benchmark: str | Benchmark,
    task: str | None = None,
    data: Sequence[PathLike] = (),
    config: Mapping[str, Any] | None = None,
    isolation: Isolation = "sandbox",
) -> Path:
    """Check a policy that is in a file against a benchmark's API, and seal it as an artifact. This is `freeze`.

    Args:
        file: A Python file that defines `def policy(app: Dimos) -> None`. It is kept whole.
        output: The artifact's folder. It must be absent or empty.
        benchmark: What the policy is for, by name or as the object.
        task: The task that it is for, if the benchmark has several.
        data: Files to put beside the policy, which it may read.
        config: The benchmark's settings, as for `evaluate`.
        isolation: How the check runs the file, as for `evaluate`.

    Returns:
        The artifact's folder, for `replay`.

    Raises:
        Refused: The policy would fail, or an argument is wrong. The message names the line.
    """
    files, settings = [user_path(each) for each in data], make_settings(isolation=isolation)
    target = resolve_benchmark(benchmark, config)
    freezing.freeze_file(user_path(file), target, task, user_path(output), files, settings)
    return user_path(output)


def policy_api(
    benchmark: str | Benchmark = "tabletop",
    *,
    task: str | None = None,
    config: Mapping[str, Any] | None = None,
) -> str:
    """The typed stub of all that a policy may call on `app`, as the agent is shown it. This is `api`.

    Args:
        benchmark: By name or as the object.
        task: The task whose world is built to check the benchmark. By default, its first.
        config: The benchmark's settings, as for `evaluate`.
    """
    return freezing.benchmark_stub(resolve_benchmark(benchmark, config), task)


def replay(
    policies: Run | PathLike,
    output: PathLike,
    *,
    seeds: Seeds | None = None,
    benchmark: str | Benchmark | None = None,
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
    """Score frozen policies, with no agent. It returns and raises as `evaluate` does.

    Args:
        policies: An artifact, a run, or a folder of either.
        output: The run directory to write. It must be absent or empty.
        seeds: The seeds to score. By default, the benchmark's held-out ones.
        benchmark: In place of the one that the policies were frozen for. Give it for a stranger's artifact.
        tasks: Globs of the tasks to keep, or `"FROM=TO"` to run a task's policy on another task.
        count_missing: Score 0 on each task that has no policy, rather than leave it out.
        allow_seen: Allow scenes that the policy was debugged on, which marks the result.
        config: Settings of the benchmark, laid over those that the policies were frozen with.
        workers: As for `evaluate`.
        timeout: As for `evaluate`.
        isolation: As for `evaluate`.
        clock: As for `evaluate`.
        ray: As for `evaluate`.
        resume: As for `evaluate`.
        quiet: As for `evaluate`.
    """
    with open_replay(
        _path(policies),
        user_path(output),
        make_settings(
            workers=workers, timeout=timeout, isolation=isolation, clock=clock, ray=ray, resume=resume
        ),
        progress_for(quiet),
        seeds=_seeds(seeds),
        benchmark=benchmark,
        tasks=_list(tasks),
        count_missing=count_missing,
        allow_seen=allow_seen,
        config=config or {},
    ) as flow:
        return _publish(flow, output)


def verify(
    run: Run | PathLike,
    *,
    rerun: bool = False,
    benchmark: str | Benchmark | None = None,
    workers: int | None = None,
    isolation: Isolation = "sandbox",
    ray: str | None = None,
    quiet: bool = False,
) -> Verification:
    """Check that a run's files agree with each other, and that its action logs give its score again.

    Args:
        run: A run of a benchmark, or its directory.
        rerun: Also run each policy again, and compare its actions.
        benchmark: The run's benchmark, if it has moved or is not one that you have run.
        workers: As for `evaluate`.
        isolation: For `rerun`, as for `evaluate`.
        ray: As for `evaluate`.
        quiet: As for `evaluate`.

    Returns:
        The verdict, which is true if the run holds. A damaged or edited run is a verdict, and raises nothing.
    """
    settings = make_settings(workers=workers, isolation=isolation, ray=ray)
    return verify_run(_path(run), settings, progress_for(quiet), rerun=rerun, benchmark=benchmark)


def compare(a: Run | PathLike, b: Run | PathLike) -> Comparison:
    """B's success rate minus A's, with its interval. Episodes are paired by task and seed, and cases by their id.

    Args:
        a: The baseline: a run, or its directory.
        b: The run to hold against it.

    Raises:
        Refused: The runs differ in their protocol, so that the difference would mean nothing.
    """
    return compare_runs(load_run(_path(a)), load_run(_path(b)))


def report(
    run: Run | PathLike,
    output: PathLike | None = None,
    *,
    videos: str | Sequence[str] = (),
    default_videos: bool = True,
    benchmark: str | Benchmark | None = None,
    workers: int | None = None,
    quiet: bool = False,
    on_problem: Callable[[str], None] | None = None,
) -> Path:
    """Write a run's report again, as one page that needs no other file.

    Args:
        run: A run, or its directory.
        output: The page's file. By default, the run's `report.html`.
        videos: More episodes to film, each as `"TASK:SEEDS"`.
        default_videos: Also film the few episodes that a new run's page shows.
        benchmark: The run's benchmark, if it has moved or is not one that you have run.
        workers: As for `evaluate`.
        quiet: As for `evaluate`.
        on_problem: Told why a video is missing, for each that is. The page is written all the same.

    Returns:
        The page's path.
    """
    path, problems = write_report(
        load_run(_path(run)),
        None if output is None else user_path(output),
        make_settings(workers=workers),
        progress_for(quiet),
        videos=_list(videos),
        default_videos=default_videos,
        benchmark=benchmark,
    )
    for problem in problems:
        if on_problem is not None:
            on_problem(problem)
    return path


def export(run: Run | PathLike, format: Literal["csv", "markdown", "latex"] = "markdown") -> str:
    """A run's scores as a table, with their intervals and marks. This is `report --format`.

    Args:
        run: A run, or its directory.
        format: `"csv"`, `"markdown"` or `"latex"`.
    """
    return export_table(load_run(_path(run)), format)


def check_plugin(
    benchmark: str | Benchmark,
    *,
    tasks: str | Sequence[str] = (),
    seeds: Seeds | None = None,
    config: Mapping[str, Any] | None = None,
    workers: int | None = None,
    isolation: Isolation = "sandbox",
    quiet: bool = False,
) -> CheckReport:
    """Test a benchmark's world against the rules that make its scores mean something. This is `plugin check`.

    Args:
        benchmark: By name or as the object.
        tasks: Names or globs of the tasks to check. By default, those that a run takes.
        seeds: In place of the held-out seeds.
        config: The benchmark's settings, as for `evaluate`.
        workers: Tasks at once.
        isolation: With `"process"`, the rule that the world's source is hidden is skipped.
        quiet: As for `evaluate`.

    Returns:
        `passed`, and in `checks` the `task`, `rule`, `status` and `detail` of each check.
    """
    target = resolve_benchmark(benchmark, _with(config, heldout_seeds=_seeds(seeds)))
    settings = make_settings(workers=workers, isolation=isolation)
    return plugin_check.check_plugin(target, _list(tasks), settings, progress_for(quiet))


def _open(
    target: Given,
    output: PathLike,
    *,
    tasks: str | Sequence[str] = (),
    seeds: Seeds | None = None,
    repeats: int | None = None,
    agent: str | Agent | type[Agent] = "pi",
    agent_settings: Mapping[str, Any] | None = None,
    config: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> AbstractContextManager[AgentFlow]:
    config = _with(config, tasks=_list(tasks) or None, heldout_seeds=_seeds(seeds), repeats=repeats)
    checked, folder = make_settings(**settings), user_path(output)
    return open_flow(
        resolve(target, config), folder, agent, agent_settings or {}, checked, progress_for(quiet)
    )


def _publish(flow: Flow, output: PathLike) -> Run:
    subject = flow.target.subject
    with run_flow(flow) as (record, unpublished):
        if unpublished is not None:
            add_report(unpublished, subject if isinstance(subject, Benchmark) else None, flow.services)
    if record.status != "completed":
        raise RunFailed(record, output)
    folder = user_path(output)
    # A single case keeps no run.json.
    return load_run(folder) if (folder / RUN_FILE).is_file() else Run(folder, record)


def _with(config: Mapping[str, Any] | None, **arguments: Any) -> dict[str, Any]:
    """The configuration, with those arguments that were given."""
    given = {key: value for key, value in arguments.items() if value is not None}
    if key := next((key for key in given if key in (config or {})), None):
        raise Refused(f"config has {key!r}, which is also given by an argument. Keep one.")
    return {**(config or {}), **given}


def _path(run: Run | PathLike) -> Path:
    return run.path if isinstance(run, Run) else user_path(run)


def _list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _seeds(seeds: Seeds | None) -> tuple[int, ...] | None:
    try:
        return None if seeds is None else parse_seeds(seeds)
    except ValueError as error:
        raise Refused(f"seeds: {error}") from None
