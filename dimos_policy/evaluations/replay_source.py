"""The policies that a path holds: one artifact, or those of a run."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dimos_policy.errors import Refused
from dimos_policy.evaluations.policy_config import PolicyConfig
from dimos_policy.explore.exploration import ARTIFACT_FOLDER
from dimos_policy.store.artifact import MANIFEST, Artifact, load_artifact
from dimos_policy.store.records import task_folder
from dimos_policy.store.run_directory import RUN_FILE, read_run_record


@dataclass(frozen=True)
class Entry:
    task: str
    repeat: int
    artifact: Artifact | None
    """None if the agent froze nothing."""


@dataclass(frozen=True)
class ReplaySource:
    entries: list[Entry]
    target: str | None
    options: dict[str, Any]
    horizon: int | None


def read_source(path: Path) -> ReplaySource:
    if (path / MANIFEST).is_file():
        artifact = load_artifact(path)
        manifest = artifact.manifest
        return ReplaySource(
            [Entry(manifest.task, 0, artifact)], _target(artifact, path), manifest.options, manifest.horizon
        )
    if (path / RUN_FILE).is_file():
        return _read_run(path)
    if path.suffix == ".py":
        raise Refused(f"{path} is not an artifact. Name its folder, or make one with `dimos-policy freeze`.")
    what = f"holds no {MANIFEST} and no {RUN_FILE}" if path.exists() else "does not exist"
    raise Refused(f"{path} {what}. Name an artifact or a run directory.")


def _read_run(path: Path) -> ReplaySource:
    record = read_run_record(path)
    if not record.policies or record.protocol is None:
        raise Refused(f"{path} has no list of frozen policies to replay. Name one artifact in it.")
    entries, target = [], record.specification["evaluation"]["name"]
    for policy in record.policies:
        if not policy.explored:
            raise Refused(
                f"{path}: the exploration of {policy.task} did not finish, so it has no policy and no score. "
                "Finish the run with --resume, or name one artifact in it."
            )
        folder = path / task_folder(policy.task, policy.repeat) / ARTIFACT_FOLDER
        artifact = load_artifact(folder) if policy.sha256 else None
        if artifact is not None and artifact.sha256 != policy.sha256:
            raise Refused(f"{folder} is not the policy that {path / RUN_FILE} records. Restore it.")
        if artifact is not None and artifact.manifest.target == target:
            target = _target(artifact, folder)
        entries.append(Entry(policy.task, policy.repeat, artifact))
    config = record.specification["evaluation"]["config"]
    options = {key: value for key, value in config.items() if key not in PolicyConfig.model_fields}
    return ReplaySource(entries, target, options, config.get("horizon"))


def _target(artifact: Artifact, folder: Path) -> str | None:
    """A benchmark named by a relative path is looked for from the artifact first, then from here."""
    manifest = artifact.manifest
    if manifest.target_from_here:
        found = os.path.relpath(os.path.join(folder.resolve(), manifest.target_from_here))
        if os.path.isfile(found.rpartition(":")[0]):
            return found
    return manifest.target
