"""Scenes that prove nothing: those whose goal is met at the start, and those that repeat an earlier one."""

from collections.abc import Iterable, Sequence

from dimos_policy.store.files import sha256
from dimos_policy.store.records import EpisodeRow

Seeds = dict[str, tuple[int, ...]]
"""By task."""

_NO_STATE = sha256(b"")


def first_seeds(rows: Sequence[EpisodeRow]) -> dict[tuple[str, int], int]:
    """For each task and seed, the lowest seed that gives the same scene. One that never ran stands alone."""
    digests = {(row.task, row.seed): row.initial_state_sha256 for row in rows if row.initial_state_sha256}
    first: dict[tuple[str, str | int], int] = {}
    return {
        (task, seed): first.setdefault((task, digests.get((task, seed), seed)), seed)
        for task, seed in sorted({(row.task, row.seed) for row in rows})
    }


def describe_scenes(rows: Iterable[EpisodeRow]) -> dict[str, Seeds]:
    """The `solved_at_start` and `repeated_scenes` of a run."""
    scored = [row for row in rows if row.phase != "debug"]
    repeated = (key for key, first in first_seeds(scored).items() if key[1] != first)
    return {
        "solved_at_start": by_task((row.task, row.seed) for row in scored if row.solved_at_start),
        "repeated_scenes": by_task(repeated),
    }


def describe_executions(rows: Iterable[EpisodeRow]) -> dict[str, Seeds]:
    """The same, of a free-form run. An execution with no benchmark has no scene that we can see."""
    return describe_scenes(row for row in rows if row.initial_state_sha256 != _NO_STATE)


def by_task(scenes: Iterable[tuple[str, int]]) -> Seeds:
    seeds: dict[str, list[int]] = {}
    for task, seed in sorted(set(scenes)):
        seeds.setdefault(task, []).append(seed)
    return {task: tuple(each) for task, each in seeds.items()}
