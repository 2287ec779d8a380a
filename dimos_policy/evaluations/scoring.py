"""From episode rows to a score. Debug episodes never count, and no planned episode drops out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.evaluations.surveyed import Surveyed
from dimos_policy.stats import wilson
from dimos_policy.store.records import EpisodeRow, Protocol, RunScore, TaskScore
from dimos_policy.store.run_directory import LOG_FILE


def score_run(rows: Sequence[EpisodeRow], planned: Mapping[str, int]) -> RunScore:
    """`planned` is the number of scored episodes for each task. One with fewer has no rate, nor has the run."""
    by_task = defaultdict(list)
    for row in rows:
        if row.phase != "debug":
            by_task[row.task].append(row)
    tasks = {task: _score(by_task[task], count) for task, count in planned.items()}
    total = _score([row for task in planned for row in by_task[task]], sum(planned.values()))
    return RunScore(**dict(total), tasks=tasks)


def _score(rows: Sequence[EpisodeRow], planned: int) -> TaskScore:
    successes, whole = sum(row.success for row in rows), 0 < len(rows) == planned
    statuses = [row.status for row in rows]
    return TaskScore(
        episodes=len(rows),
        successes=successes,
        success_rate=successes / len(rows) if whole else None,
        ci95=wilson(successes, len(rows)) if whole else None,
        ci_method="wilson" if whole else None,
        timeouts=statuses.count("timed_out"),
        policy_errors=statuses.count("policy_error"),
        infrastructure_errors=statuses.count("infrastructure_error"),
    )


def describe_conditions(
    tasks: Sequence[Surveyed],
    rows: Sequence[EpisodeRow],
    settings: RunSettings,
    options: Mapping[str, Any],
    departures: Sequence[str] = (),
) -> dict[str, Any]:
    """The `protocol` and `provenance` of a run."""
    scored = [row for row in rows if row.phase != "debug"]
    found = [*departures, *(each for row in scored for each in row.departures)]
    if any(row.seen for row in scored):
        found.append("scored on scenes that the agent saw")
    protocol = Protocol(
        benchmark=tasks[0].task.benchmark,
        clock=settings.clock,
        timeout_s=settings.timeout,
        horizons={each.task.name: each.horizon for each in tasks},
        options=dict(options),
        official=not found,
        departures=tuple(dict.fromkeys(found)),
    )
    return {"protocol": protocol, "provenance": provenance(tasks)}


def provenance(tasks: Sequence[Surveyed]) -> dict[str, Any]:
    return {each.task.name: each.survey.versions for each in tasks}


def infrastructure_failure(rows: Sequence[EpisodeRow]) -> str | None:
    lost = [row for row in rows if row.phase != "debug" and row.status == "infrastructure_error"]
    if not lost:
        return None
    return (
        f"Infrastructure failed in {len(lost)} of the episodes, which count as failures. "
        f"The first was {lost[0].task}, seed {lost[0].seed}: {lost[0].error} See {LOG_FILE}."
    )
