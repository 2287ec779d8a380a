"""Debug trials on a benchmark's own scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dimos_policy.episode.runner import Episode, EpisodeRunner
from dimos_policy.episode.task import Task
from dimos_policy.episode.world import SOLVED_AT_START
from dimos_policy.store.artifact import Artifact
from dimos_runtime import TrialRun


@dataclass(frozen=True)
class DebugTrials:
    """An assignment's `run_trial`. Each trial takes the next of the `seeds`."""

    task: Task
    repeat: int
    seeds: Sequence[int]
    runner: EpisodeRunner
    label: str
    """What the progress calls the exploration."""

    def __call__(self, artifact: Artifact, number: int, folder: Path) -> TrialRun:
        seed = self.seeds[(number - 1) % len(self.seeds)]
        trial = self.runner.run_trial(Episode(artifact, self.task, self.repeat, seed, "debug", number))
        verdict = "succeeded" if trial.outcome.success else f"failed ({trial.outcome.status})"
        if trial.outcome.error == SOLVED_AT_START:
            verdict = f"proves nothing: the goal of seed {seed} is met at the start"
        self.runner.progress(f"{self.label}: debug trial {number} {verdict}")
        return trial
