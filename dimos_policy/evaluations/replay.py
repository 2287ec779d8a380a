"""`replay`: frozen policies on seeds of the user's choosing, with no agent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dimos_policy.errors import Refused, unknown
from dimos_policy.evaluations.benchmark import make_task, task_names
from dimos_policy.evaluations.drift import find_drift
from dimos_policy.evaluations.episodes import Episode, run_episodes, write_episodes
from dimos_policy.evaluations.flow import Finish, Flow, Services, conduct, open_services
from dimos_policy.evaluations.policy_config import read_config
from dimos_policy.evaluations.replay_source import Entry, ReplaySource, read_source
from dimos_policy.evaluations.scoring import (
    describe_conditions,
    infrastructure_failure,
    provenance,
    score_run,
)
from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.evaluations.surveyed import survey_tasks
from dimos_policy.evaluations.target import resolve_benchmark
from dimos_policy.explore.exploration import ARTIFACT_FOLDER
from dimos_policy.progress import Progress
from dimos_policy.seeds import format_seeds
from dimos_policy.store.records import PolicyRecord, RunRecord, task_folder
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
    config: Mapping[str, Any] | None = None,
    finish: Finish | None = None,
) -> RunRecord:
    """Without `seeds`, the benchmark's held-out ones."""
    source = read_source(path)
    output = check_output(output, settings.resume)
    with open_services(settings, progress) as services:
        flow = ReplayFlow(source, benchmark, config or {}, seeds, allow_seen, services)
        return conduct(flow, output, services, finish)


class ReplayFlow(Flow):
    kind = "replay"

    def __init__(
        self,
        source: ReplaySource,
        target: str | None,
        values: Mapping[str, Any],
        seeds: Sequence[int] | None,
        allow_seen: bool,
        services: Services,
    ) -> None:
        self._entries, self._services = source.entries, services
        try:
            if (named := target or source.target) is None:
                raise Refused("It was frozen by a free-form evaluation.")
            benchmark, resolved = resolve_benchmark(named)
        except Refused as refusal:
            if target is not None:
                raise
            raise Refused(
                f"The policy's benchmark was not found. {refusal}\nName it with --benchmark."
            ) from None
        self._reference = resolved.reference
        frozen_with = {**source.options, "horizon": source.horizon}
        self._config = config = read_config(
            benchmark, {**frozen_with, **resolved.config, **values}, resolved.source
        )
        self._seeds = tuple(seeds or config.heldout_seeds)
        names, known = (
            list(dict.fromkeys(entry.task for entry in self._entries)),
            task_names(benchmark, config.options),
        )
        if absent := next((name for name in names if name not in known), None):
            raise unknown(f"{benchmark.name} task", absent, known)
        # Scenes are compared only where some policy has seen any.
        explored = {
            entry.task for entry in self._entries if entry.artifact and entry.artifact.manifest.debug_scenes
        }
        tasks = [make_task(benchmark, name, config.options, config.horizon) for name in names]
        surveyed = survey_tasks(
            [(task, self._seeds if task.name in explored else ()) for task in tasks], services
        )
        self._tasks = dict(zip(names, surveyed, strict=True))
        self._episodes = [episode for entry in self._entries for episode in self._plan(entry, allow_seen)]
        manifests = ((entry.artifact.manifest, entry.task) for entry in self._entries if entry.artifact)
        self._drift = list(
            dict.fromkeys(line for each, task in manifests for line in find_drift(each, self._tasks[task]))
        )

    def run(self, directory: RunDirectory) -> None:
        for entry in self._entries:
            if entry.artifact is not None:
                entry.artifact.save(directory.path / task_folder(entry.task, entry.repeat) / ARTIFACT_FOLDER)
        run_episodes(self._episodes, directory, self._services, "Episodes")

    def specification(self) -> dict[str, Any]:
        config = {**self._config.options, "tasks": list(self._tasks), "horizon": self._config.horizon}
        return {
            "evaluation": {"name": self._reference, "config": config},
            "seeds": format_seeds(self._seeds),
            "policies": {f"{each.task}/{each.repeat}": each.sha256 for each in self._policies()},
        }

    def fingerprint(self) -> dict[str, Any]:
        return provenance(list(self._tasks.values()))

    def summarise(self, directory: RunDirectory) -> dict[str, Any]:
        rows = write_episodes(directory, list(self._tasks))
        agents = [entry.artifact.manifest.agent for entry in self._entries if entry.artifact]
        return {
            "error": infrastructure_failure(rows),
            "agent": agents[0] if agents and agents.count(agents[0]) == len(agents) else None,
            "policies": self._policies(),
            "drift": self._drift,
            "score": score_run(rows, Counter(episode.task.name for episode in self._episodes)),
            **describe_conditions(
                list(self._tasks.values()), rows, self._services.settings, self._config.options
            ),
        }

    def _policies(self) -> list[PolicyRecord]:
        return [
            PolicyRecord(
                task=entry.task, repeat=entry.repeat, sha256=entry.artifact.sha256 if entry.artifact else None
            )
            for entry in self._entries
        ]

    def _plan(self, entry: Entry, allow_seen: bool) -> list[Episode]:
        surveyed, seen = self._tasks[entry.task], []
        if entry.artifact is not None:
            manifest, scenes = entry.artifact.manifest, surveyed.survey.scenes
            seen = [
                each
                for each in self._seeds
                if each in manifest.debug_seeds or scenes.get(each) in manifest.debug_scenes
            ]
        if seen and not allow_seen:
            raise Refused(
                f"{entry.task}: the seeds {format_seeds(seen)} give scenes that the policy was debugged on. "
                "Choose others, or pass --allow-seen, which marks the result."
            )
        return [
            Episode(entry.artifact, surveyed.task, entry.repeat, seed, "replay", seen=seed in seen)
            for seed in self._seeds
        ]
