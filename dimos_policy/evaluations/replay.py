"""`replay`: frozen policies on seeds of the user's choosing, with no agent."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dimos_policy.episode.machine import refuse_unfit_machine
from dimos_policy.episode.run import clock_departures
from dimos_policy.episode.survey import survey
from dimos_policy.errors import Refused
from dimos_policy.evaluations.benchmark import Benchmark, make_task, select_tasks
from dimos_policy.evaluations.drift import check_requirements, describe_drift
from dimos_policy.evaluations.episodes import Episode, run_episodes, write_episodes
from dimos_policy.evaluations.flow import Finish, Flow, Services, conduct, open_services
from dimos_policy.evaluations.official import protocol_departures
from dimos_policy.evaluations.policy_config import PolicyConfig, read_config
from dimos_policy.evaluations.replay_plan import TaskChoice
from dimos_policy.evaluations.replay_source import Entry, most_trials, read_source
from dimos_policy.evaluations.scoring import (
    common_agent,
    describe_conditions,
    infrastructure_failure,
    provenance,
    score_run,
)
from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.evaluations.surveyed import Surveyed, survey_tasks
from dimos_policy.evaluations.target import Target, resolve_benchmark
from dimos_policy.explore.assignment import trial_departures
from dimos_policy.jobs.job import Finished, Job
from dimos_policy.progress import Progress
from dimos_policy.seeds import format_seeds
from dimos_policy.store.artifact import Artifact
from dimos_policy.store.records import ARTIFACT_FOLDER, PolicyRecord, RunRecord, task_folder
from dimos_policy.store.run_directory import RunDirectory, check_output


def replay(
    path: Path,
    output: Path,
    seeds: Sequence[int] | None,
    settings: RunSettings,
    progress: Progress,
    *,
    allow_seen: bool = False,
    benchmark: str | None = None,
    tasks: Sequence[str] = (),
    count_missing: bool = False,
    config: Mapping[str, Any] | None = None,
    finish: Finish | None = None,
) -> RunRecord:
    """Without `seeds`, the benchmark's held-out ones. `tasks` are globs that filter, or `FROM=TO`."""
    for key in {"tasks", "repeats", "max_trials", "debug_seeds"}.intersection(config or {}):
        raise Refused(f"evaluation.{key} does not apply to a replay. Choose with --task and --seeds.")
    if seeds and "heldout_seeds" in (config or {}):
        raise Refused("--set evaluation.heldout_seeds is also given by --seeds. Keep one.")
    choice = TaskChoice(read_source(path), tasks, count_missing)
    subject, target = _resolve(benchmark, choice.benchmark())
    values = read_config(subject, choice.config({**target.config, **(config or {})}), target.source)
    entries = choice.place(subject, values.options)
    output = check_output(output, settings.resume)
    if not (tasks or count_missing) and len({entry.setting.path for entry in entries}) > 1:
        _tell_of_missing(subject, values, entries, progress)
    refuse_unfit_machine(settings.timeout)
    with open_services(settings, progress) as services:
        flow = ReplayFlow(subject, target.reference, values, entries, seeds, allow_seen, services)
        return conduct(flow, output, services, finish)


def _resolve(named: str | None, frozen_for: str | None) -> tuple[Benchmark, Target]:
    if named is not None:
        return resolve_benchmark(named)
    try:
        if frozen_for is None:
            raise Refused("It was frozen by a free-form evaluation.")
        return resolve_benchmark(frozen_for)
    except Refused as refusal:
        raise Refused(f"The policy's benchmark was not found. {refusal}\nName it with --benchmark.") from None


def _tell_of_missing(
    benchmark: Benchmark, config: PolicyConfig, entries: Sequence[Entry], progress: Progress
) -> None:
    every = select_tasks(benchmark, (), config.options)
    if missing := set(every) - {entry.task for entry in entries}:
        progress(
            f"{len(missing)} of the {len(every)} tasks of {benchmark.name} have no policy here, and are left "
            "out. --count-missing scores them 0."
        )


class ReplayFlow(Flow):
    """Only the first task is surveyed ahead. That finds what is wrong with the command or the benchmark.

    Each other world is built once, for its survey and its episodes together, and each episode shows its scene.
    """

    kind = "replay"

    def __init__(
        self,
        benchmark: Benchmark,
        reference: str,
        config: PolicyConfig,
        entries: Sequence[Entry],
        seeds: Sequence[int] | None,
        allow_seen: bool,
        services: Services,
    ) -> None:
        self._reference, self._config, self._entries = reference, config, entries
        self._allow_seen, self._services = allow_seen, services
        self._seeds = tuple(seeds or config.heldout_seeds)
        self._departures = protocol_departures(benchmark, self._seeds, services.settings.timeout)
        self._frozen = [(entry.task, entry.artifact) for entry in entries if entry.artifact]
        self._tasks = {
            name: dataclasses.replace(
                make_task(benchmark, name, config.options, config.horizon), clock=services.settings.clock
            )
            for name in dict.fromkeys(entry.task for entry in entries)
        }
        for name, artifact in self._frozen:
            self._is_seen(name, artifact, dict.fromkeys(self._seeds))
        explored = [name for name, artifact in self._frozen if artifact.manifest.debug_scenes]
        name = next(iter(explored or self._tasks))
        (self._first,) = survey_tasks(
            [(self._tasks[name], self._seeds if explored and not allow_seen else ())], services
        )
        self._surveyed = {name: self._first}
        for each, artifact in self._frozen:
            # A benchmark has one blueprint, so one task's API is that of them all.
            check_requirements(artifact.manifest, self._first)
            if each == name:
                self._is_seen(name, artifact, self._first.survey.scenes)
        self._episodes = [
            Episode(entry.artifact, self._tasks[entry.task], entry.repeat, seed, "replay")
            for entry in entries
            for seed in self._seeds
        ]

    def run(self, directory: RunDirectory) -> None:
        for entry in self._entries:
            if entry.artifact is not None:
                entry.artifact.save(directory.path / task_folder(entry.task, entry.repeat) / ARTIFACT_FOLDER)
        # Jobs of one affinity are taken in order, so a task's survey leads its episodes on the same worker.
        surveys = [
            (Job(name, partial(survey, task, ()), task.affinity), partial(self._keep_survey, directory))
            for name, task in self._tasks.items()
            if name not in self._surveyed
        ]
        run_episodes(self._episodes, directory, self._services, "Episodes", surveys, self._mark)

    def specification(self) -> dict[str, Any]:
        config = {**self._config.options, "tasks": list(self._tasks), "horizon": self._config.horizon}
        return {
            "evaluation": {"name": self._reference, "config": config},
            "seeds": format_seeds(self._seeds),
            "policies": {f"{each.task}/{each.repeat}": each.sha256 for each in self._policies()},
        }

    def fingerprint(self) -> dict[str, Any]:
        return provenance([self._first])

    def summarise(self, directory: RunDirectory) -> dict[str, Any]:
        rows, settings = write_episodes(directory, list(self._tasks)), self._services.settings
        agents = [artifact.manifest.agent for _, artifact in self._frozen]
        surveyed = [self._surveyed[name] for name in self._tasks if name in self._surveyed]
        trials = most_trials(artifact.manifest for _, artifact in self._frozen)
        departures = self._departures + trial_departures(trials) + clock_departures(settings.clock)
        return {
            "error": infrastructure_failure(rows),
            "agent": common_agent(agents),
            "policies": self._policies(),
            "drift": describe_drift(
                [
                    (each.manifest, self._surveyed[name])
                    for name, each in self._frozen
                    if name in self._surveyed
                ],
                settings.model_dump(include={"timeout", "clock"}),
            ),
            "score": score_run(rows, Counter(episode.task.name for episode in self._episodes)),
            **describe_conditions(surveyed, rows, settings, self._config.options, departures),
        }

    def _policies(self) -> list[PolicyRecord]:
        return [
            PolicyRecord(
                task=entry.task, repeat=entry.repeat, sha256=entry.artifact.sha256 if entry.artifact else None
            )
            for entry in self._entries
        ]

    def _keep_survey(self, directory: RunDirectory, finished: Finished) -> None:
        name = finished.job.key
        surveyed = Surveyed(self._tasks[name], finished.require().row)
        then, now = directory.journal.get("survey", name), surveyed.survey.versions
        if then is None:
            directory.journal.add("survey", name, now)
        elif changed := [key for key in {**then, **now} if then.get(key) != now.get(key)]:
            raise Refused(
                f"{name}: {', '.join(changed)} changed since this run was started. "
                "Restore it, or name another --output."
            )
        self._surveyed[name] = surveyed

    def _mark(self, episode: Episode, finished: Finished) -> Episode:
        assert episode.artifact is not None
        scene = finished.result.row["initial_state_sha256"] if finished.result else None
        seen = self._is_seen(episode.task.name, episode.artifact, {episode.seed: scene})
        return dataclasses.replace(episode, seen=seen)

    def _is_seen(self, task: str, artifact: Artifact, scenes: Mapping[int, str | None]) -> bool:
        """Whether the policy was debugged on any of these seeds or scenes. Refuses that, unless it is allowed."""
        manifest = artifact.manifest
        seen = [
            seed
            for seed, scene in scenes.items()
            if seed in manifest.debug_seeds or scene in manifest.debug_scenes
        ]
        if seen and not self._allow_seen:
            raise Refused(
                f"{task}: the seeds {format_seeds(seen)} give scenes that the policy was debugged on. "
                "Choose others, or pass --allow-seen, which marks the result."
            )
        return bool(seen)
