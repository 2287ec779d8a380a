"""The policies that a path holds: one artifact, those of a run, or a folder of either."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dimos_policy.errors import Refused
from dimos_policy.store.artifact import MANIFEST, SOURCE, Artifact, Manifest, load_artifact
from dimos_policy.store.records import ARTIFACT_FOLDER, task_folder
from dimos_policy.store.run_directory import JOURNAL_FILE, RUN_FILE, read_run_record
from dimos_policy.store.specification import benchmark_specification


@dataclass(frozen=True)
class Setting:
    """What a policy was frozen for, besides its task."""

    benchmark: str
    target: str | None
    options: dict[str, Any]
    horizon: int | None
    path: Path
    """The artifact or the run that says so."""


@dataclass(frozen=True)
class Entry:
    task: str
    repeat: int
    artifact: Artifact | None
    """None if the agent froze nothing."""
    setting: Setting


def read_source(path: Path) -> list[Entry]:
    """Several policies for one task are its repeats, in the order of their paths."""
    if path.suffix == ".py":
        raise Refused(f"{path} is not an artifact. Name its folder, or make one with `dimos-policy freeze`.")
    if not path.is_dir():
        what = "is not a folder" if path.exists() else "does not exist"
        raise Refused(f"{path} {what}. Name an artifact, a run directory or a folder of them.")
    counts: Counter[tuple[str, str]] = Counter()
    entries = []
    for entry in _read(path, set()):
        key = (entry.setting.benchmark, entry.task)
        entries.append(dataclasses.replace(entry, repeat=counts[key]))
        counts[key] += 1
    if not entries:
        raise Refused(
            f"{path} holds no {MANIFEST} and no {RUN_FILE}. Name an artifact, a run directory or a folder of them."
        )
    return entries


def _read(path: Path, visited: set[Path]) -> Iterator[Entry]:
    """What looks like a policy and cannot be read is refused, since leaving it out would change the score."""
    if path.resolve() in visited:
        return
    visited.add(path.resolve())
    # A question benchmark's run has a manifest of another kind.
    if (path / MANIFEST).is_file() and not (path / JOURNAL_FILE).is_file():
        artifact = load_artifact(path)
        manifest = artifact.manifest
        setting = Setting(
            manifest.benchmark, _target(artifact, path), manifest.options, manifest.horizon, path
        )
        yield Entry(manifest.task, 0, artifact, setting)
    elif (path / RUN_FILE).is_file():
        yield from _read_run(path)
    elif (path / JOURNAL_FILE).is_file():
        raise Refused(
            f"{path} is a run with no {RUN_FILE}. Finish it with --resume, or name one artifact in it."
        )
    elif (path / SOURCE).is_file():
        raise Refused(
            f"{path} has a {SOURCE} and no {MANIFEST}. Restore that, or make an artifact with `dimos-policy freeze`."
        )
    else:
        try:
            folders = [each for each in path.iterdir() if each.is_dir() and not each.name.startswith(".")]
        except OSError as error:
            raise Refused(f"{path} cannot be read: {error.strerror}.") from None
        for folder in sorted(folders):
            yield from _read(folder, visited)


def _read_run(path: Path) -> list[Entry]:
    record = read_run_record(path)
    if not record.policies or record.protocol is None:
        raise Refused(f"{path} has no list of frozen policies to replay. Name one artifact in it.")
    specification = benchmark_specification(record, path / RUN_FILE)
    config = specification.config
    target: str | None = specification.evaluation.name
    artifacts = []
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
        artifacts.append(artifact)
    setting = Setting(record.protocol.benchmark, target, config.options, config.horizon, path)
    return [
        Entry(policy.task, policy.repeat, artifact, setting)
        for policy, artifact in zip(record.policies, artifacts, strict=True)
    ]


def most_trials(manifests: Iterable[Manifest]) -> int:
    """The largest budget of debug trials under which any of these policies was written."""
    budgets = (each.conditions.get("max_trials") for each in manifests)
    return max((each for each in budgets if isinstance(each, int)), default=0)


def _target(artifact: Artifact, folder: Path) -> str | None:
    """A benchmark named by a relative path is looked for from the artifact first, then from here."""
    manifest = artifact.manifest
    if manifest.target_from_here:
        found = os.path.relpath(os.path.join(folder.resolve(), manifest.target_from_here))
        if os.path.isfile(found.rpartition(":")[0]):
            return found
    return manifest.target
