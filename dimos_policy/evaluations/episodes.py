"""Episodes as jobs of a run: skipping the finished, journalling the rest."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dimos_policy.episode.log import telling_ticks
from dimos_policy.episode.resimulate import take_snapshots
from dimos_policy.episode.run import run_episode
from dimos_policy.episode.task import Task
from dimos_policy.evaluations.flow import Services
from dimos_policy.jobs.job import Finished, Job
from dimos_policy.store.action_log import ACTION_LOG, load_action_log
from dimos_policy.store.artifact import Artifact
from dimos_policy.store.files import parse_record, write_files
from dimos_policy.store.records import EpisodeRow, Phase
from dimos_policy.store.run_directory import EPISODES_FILE, JOURNAL_FILE, RunDirectory
from dimos_runtime import TrialOutcome, TrialRun
from dimos_runtime.client.trial import LOG_FILE, MEMORY_FILE

_NOTHING_FROZEN = "The agent froze no policy."


@dataclass(frozen=True)
class Episode:
    artifact: Artifact | None
    """None scores 0 without running."""
    task: Task
    repeat: int
    seed: int
    phase: Phase
    trial: int | None = None
    seen: bool = False

    @property
    def key(self) -> str:
        return f"{self.task.name}#{self.repeat}#{self.phase}#{self.trial or self.seed}"

    def job(self, services: Services, timeout_s: float | None = None) -> Job:
        assert self.artifact is not None
        sandbox, timeout_s = services.sandbox(self.task.private), timeout_s or services.settings.timeout
        work = partial(run_episode, self.artifact, self.task, self.seed, sandbox, timeout_s)
        return Job(self.key, work, self.task.affinity)

    def row(self, finished: Finished | None) -> EpisodeRow:
        if finished is None:
            outcome = {"status": "policy_error", "error": _NOTHING_FROZEN, "attempts": 0}
        elif finished.result is None:
            error = str(finished.failures[-1])
            outcome = {"status": "infrastructure_error", "error": error, "attempts": finished.attempts}
        else:
            outcome = {**finished.result.row, "attempts": finished.attempts}
        own = {name: getattr(self, name) for name in ("repeat", "seed", "phase", "trial", "seen")}
        digest = None if self.artifact is None else self.artifact.sha256
        return EpisodeRow.model_validate({"task": self.task.name, "policy_sha256": digest, **own, **outcome})


def run_episodes(
    episodes: Sequence[Episode],
    directory: RunDirectory,
    services: Services,
    label: str,
    leading: Sequence[tuple[Job, Callable[[Finished], None]]] = (),
    mark: Callable[[Episode, Finished], Episode] = lambda episode, _: episode,
) -> None:
    """`leading` jobs are queued first, each with what takes its result. `mark` sees each episode before its row."""
    takers = {job.key: take for job, take in leading}
    pending = {episode.key: episode for episode in episodes if _finished_row(episode, directory) is None}
    with services.progress.bar(label, len(episodes), len(episodes) - len(pending)) as advance:
        for episode in pending.values():
            if episode.artifact is None:
                _record_episode(episode, None, directory)
                advance()
        # In order, a policy could tell its seed from how many processes had been started before it.
        order = random.SystemRandom().sample(list(pending.values()), len(pending))
        jobs = (episode.job(services) for episode in order if episode.artifact is not None)
        for finished in services.pool.run([*(job for job, _ in leading), *jobs]):
            if finished.job.key in takers:
                takers[finished.job.key](finished)
            else:
                _record_episode(mark(pending[finished.job.key], finished), finished, directory)
                advance()


def run_debug_trial(episode: Episode, directory: RunDirectory, services: Services) -> TrialRun:
    row = _finished_row(episode, directory)
    row = row or _record_episode(episode, services.pool.run_one(episode.job(services)), directory)
    return as_trial(f"trial-{episode.trial}", row, episode.task, directory.path / row.folder, services)


def as_trial(run_id: str, row: EpisodeRow, task: Task, folder: Path, services: Services) -> TrialRun:
    """Snapshots are rendered now, from the action log, so that they cannot slow or change the episode."""
    if row.status != "infrastructure_error":
        ticks = telling_ticks((folder / LOG_FILE).read_bytes(), row.steps)
        work = partial(take_snapshots, task, row.seed, load_action_log(folder / ACTION_LOG), ticks)
        write_files(folder, services.pool.run_one(Job("snapshots", work, task.affinity)).require().files)
    outcome = TrialOutcome(row.success, row.reward, row.status, row.error, row.duration_seconds)
    return TrialRun(run_id, outcome, folder, folder / LOG_FILE, folder / MEMORY_FILE)


def keep_files(finished: Finished, folder: str, directory: RunDirectory) -> None:
    for attempt, failure in enumerate(finished.failures, 1):
        directory.log(f"{folder}, attempt {attempt}: {failure}\n{failure.log}")
    if finished.result is not None:
        directory.write(folder, finished.result.files)
        if finished.result.log:
            directory.log(f"{folder}: {finished.result.log}")


def write_episodes(directory: RunDirectory, tasks: Sequence[str]) -> list[EpisodeRow]:
    """`episodes.jsonl`, in an order that does not depend on which worker finished first."""
    order = {task: index for index, task in enumerate(tasks)}
    rows = [_parse_row(row, directory) for row in directory.journal.all("episode").values()]
    rows.sort(key=lambda row: (order[row.task], row.repeat, row.trial is None, row.trial or row.seed))
    directory.write_rows(EPISODES_FILE, rows)
    return rows


def _finished_row(episode: Episode, directory: RunDirectory) -> EpisodeRow | None:
    if (data := directory.journal.get("episode", episode.key)) is None:
        return None
    row = _parse_row(data, directory)
    return None if row.status == "infrastructure_error" else row


def _parse_row(data: Any, directory: RunDirectory) -> EpisodeRow:
    return parse_record(directory.path / JOURNAL_FILE, data, EpisodeRow)


def _record_episode(episode: Episode, finished: Finished | None, directory: RunDirectory) -> EpisodeRow:
    """The files reach the disk before the row that calls them finished."""
    row = episode.row(finished)
    if finished is not None:
        keep_files(finished, row.folder, directory)
    directory.journal.add("episode", episode.key, row.model_dump(mode="json"))
    return row
