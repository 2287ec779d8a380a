"""What one exploration is about."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.store.artifact import Artifact, Origin
from dimos_policy.store.records import task_folder
from dimos_policy.store.specification import MAX_TRIALS
from dimos_runtime import Frame, TrialRun


@dataclass(frozen=True)
class Assignment:
    task: str
    repeat: int
    task_input: str
    """The task and its world, in words."""
    protocol: str
    """How the frozen policy will be scored, in words."""
    first_look: Mapping[str, Frame]
    api: dict[str, Any]
    origin: Origin
    sandbox: Sandbox
    max_trials: int
    run_trial: Callable[[Artifact, int, Path], TrialRun]
    """Given the trial's number, from 1, and a folder for its files. It may raise `InfrastructureError`."""
    affinity: str = ""

    @property
    def key(self) -> str:
        return exploration_key(self.task, self.repeat)

    @property
    def folder(self) -> str:
        return task_folder(self.task, self.repeat)


def exploration_key(task: str, repeat: int) -> str:
    return f"{task}#{repeat}#"


def trial_departures(max_trials: int) -> list[str]:
    return [f"{max_trials} debug trials"] if max_trials > MAX_TRIALS else []
