"""A finished run, opened for reading."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dimos_policy.errors import Refused, invalid, unknown
from dimos_policy.evaluations.cases.summary import summarise_cases
from dimos_policy.evaluations.policy_config import PolicyConfig
from dimos_policy.evaluations.scoring import score_run
from dimos_policy.review.wording import marks
from dimos_policy.seeds import format_seeds, parse_seeds
from dimos_policy.store.artifact import Artifact, load_artifact
from dimos_policy.store.files import check_version
from dimos_policy.store.records import ARTIFACT_FOLDER, EpisodeRow, RunRecord, RunScore, task_folder
from dimos_policy.store.results import RESULTS_FILE, CaseResult, SuiteSummary, read_results
from dimos_policy.store.run_directory import EPISODES_FILE, RUN_FILE, partial_of, read_run_record
from dimos_runtime import open_memory
from dimos_runtime.client.trial import LOG_FILE, MEMORY_FILE, Logs
from dimos_runtime.memory.reader import Memory

PathLike = str | os.PathLike[str]

_LOG_VERSION = "1.0"


@dataclass(frozen=True, repr=False)
class Run:
    """A run directory. Nothing here writes to it."""

    path: Path
    record: RunRecord
    """`run.json`."""
    episodes: tuple[EpisodeRow, ...] = ()
    """Debug trials included."""
    cases: tuple[CaseResult, ...] = ()
    """Of a suite."""

    @property
    def score(self) -> RunScore | None:
        return self.record.score

    @property
    def marks(self) -> list[str]:
        """What must be said beside its score, such as "off-protocol" or "scripted"."""
        return [mark.label for mark in marks(self.record)]

    def rows(self, debug: bool = False) -> list[dict[str, Any]]:
        """The scored episodes, or a suite's cases, for `pandas.DataFrame`. `debug` adds the debug trials."""
        rows = [*self.cases, *(row for row in self.episodes if debug or row.phase != "debug")]
        return [row.model_dump(exclude={"schema_version"}) for row in rows]

    def episode(self, task: str, seed: int, repeat: int = 0) -> EpisodeRow:
        """On a debug seed, the last trial that ran on it."""
        own = [row for row in self.episodes if row.task == task]
        if not own:
            raise unknown("task", task, dict.fromkeys(row.task for row in self.episodes))
        for row in reversed(own):
            if (row.seed, row.repeat) == (seed, repeat):
                return row
        seeds, repeats = (
            format_seeds(list({getattr(row, name) for row in own})) for name in ("seed", "repeat")
        )
        raise Refused(
            f"{task} has no episode with seed {seed!r} and repeat {repeat!r}. Seeds: {seeds}. Repeats: {repeats}."
        )

    def open_memory(self, task: str, seed: int, repeat: int = 0) -> Memory:
        """An episode's Memory2 recording, read-only."""
        return open_memory(episode_file(self, self.episode(task, seed, repeat), MEMORY_FILE))

    def read_logs(self, task: str, seed: int, repeat: int = 0) -> Logs:
        """An episode's prints, skill calls and ending, by tick."""
        return Logs(read_log(self, self.episode(task, seed, repeat)))

    def source(self, task: str, repeat: int = 0) -> str | None:
        """The frozen `policy.py`. None if the agent froze nothing."""
        artifact = frozen_artifact(self, task, repeat)
        return None if artifact is None else artifact.source

    def __repr__(self) -> str:
        result = f", {self.score.successes}/{self.score.episodes}" if self.score else ""
        return f"<Run {self.path}: {', '.join([self.record.kind + result, *self.marks])}>"


def load_run(path: PathLike) -> Run:
    """Raises `Refused`, naming the file, if the run is damaged or its totals are not those of its rows."""
    run = read_run(find_run(path))
    check_rows(run)
    check_totals(run)
    return run


def find_run(path: PathLike) -> Path:
    folder = Path(path).expanduser()
    folder = folder.parent if folder.name == RUN_FILE else folder
    if (folder / RUN_FILE).exists():
        return folder
    if folder.name and partial_of(folder).is_dir():
        raise Refused(f"{folder} is not finished. Continue {partial_of(folder)} with --resume.")
    raise Refused(
        f"{folder} {f'holds no {RUN_FILE}' if folder.exists() else 'does not exist'}. Name a run directory."
    )


def read_run(folder: Path) -> Run:
    record = read_run_record(folder)
    if record.kind == "suite":
        return Run(folder, record, cases=tuple(read_results(folder)))
    if record.kind not in ("policy", "replay") and record.score is None and not record.policies:
        return Run(folder, record)
    if record.score is None or record.protocol is None or not record.policies:
        raise Refused(
            f"{folder / RUN_FILE} lacks its score, its protocol or its policies. Restore it from a copy."
        )
    path, rows = folder / EPISODES_FILE, []
    for number, data in enumerate(_read_lines(path), 1):
        check_version(path, data, EpisodeRow.model_fields["schema_version"].default)
        try:
            rows.append(EpisodeRow.model_validate(data))
        except ValidationError as error:
            raise invalid(f"{path}, line {number}", error) from None
        if not math.isfinite(rows[-1].reward):
            raise _damaged(path, number)
    return Run(folder, record, tuple(rows))


def read_log(run: Run, row: EpisodeRow) -> list[dict[str, Any]]:
    path = episode_file(run, row, LOG_FILE)
    header, *records = _read_lines(path) or [{}]
    check_version(path, header, _LOG_VERSION)
    for number, record in enumerate(records, 2):
        match {"call": {"start_tick": 0}} | record:
            case {"tick": int(), "module": str(), "event": str(), "call": {"start_tick": int()}}:
                pass
            case _:
                raise _damaged(path, number)
    return records


def _read_lines(path: Path) -> list[dict[str, Any]]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. Restore it from a copy.") from None
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append({**json.loads(line)})
        except (ValueError, TypeError, RecursionError):
            raise _damaged(path, number) from None
    return rows


def _damaged(path: Path, line: int) -> Refused:
    return Refused(f"{path}: line {line} is damaged. Restore the file from a copy.")


def inside(run: Run, relative: str) -> Path:
    """A run from elsewhere must not lead its reader to other files, by a name or by a link."""
    path = run.path / relative
    if "\0" in relative or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(run.path)):
        raise Refused(f"{path} leads out of the run. Restore the run from a copy.")
    return path


def episode_file(run: Run, row: EpisodeRow, name: str) -> Path:
    path = inside(run, f"{row.folder}/{name}")
    if not path.is_file():
        why = "Restore it from a copy." if row.actions_sha256 else f"The episode did not run: {row.error}"
        raise Refused(f"{path} is missing. {why}")
    return path


def frozen_artifact(run: Run, task: str, repeat: int) -> Artifact | None:
    digests = {(each.task, each.repeat): each.policy_sha256 for each in run.record.explorations}
    digests |= {(each.task, each.repeat): each.sha256 for each in run.record.policies}
    if (task, repeat) not in digests:
        raise unknown("policy", task_folder(task, repeat), (task_folder(*each) for each in digests))
    if digests[task, repeat] is None:
        return None
    folder = inside(run, f"{task_folder(task, repeat)}/{ARTIFACT_FOLDER}")
    artifact = load_artifact(folder)
    if artifact.sha256 != digests[task, repeat]:
        raise Refused(f"{folder} is not the policy that {run.path / RUN_FILE} records. Restore it.")
    return artifact


def suite_summary(run: Run) -> SuiteSummary:
    try:
        return SuiteSummary.model_validate(run.record.report)
    except ValidationError as error:
        raise invalid(f"{run.path / RUN_FILE}: report", error) from None


def named_benchmark(run: Run) -> tuple[str, dict[str, Any]]:
    """The target as its user gave it, and its configuration."""
    match run.record.specification:
        case {"evaluation": {"name": str(target), "config": dict(config)}}:
            return target, config
    raise Refused(f"{run.path / RUN_FILE} does not say which benchmark ran. Restore it from a copy.")


def name_episode(row: EpisodeRow) -> str:
    repeat = f", repeat {row.repeat}" if row.repeat else ""
    return f"{row.task}{repeat}, " + (
        f"debug trial {row.trial}" if row.phase == "debug" else f"seed {row.seed}"
    )


def check_rows(run: Run) -> None:
    """Each policy of the specification has one row for each of its seeds, and there are no others."""
    if not run.record.policies:
        return
    folders, seeds = _plan(run)
    listed = Counter(task_folder(each.task, each.repeat) for each in run.record.policies)
    for folder in (folders - listed) + (listed - folders):
        raise Refused(
            f"{run.path / RUN_FILE}: its policies and its specification disagree on {folder}. "
            "Restore it from a copy."
        )
    planned = [(each.task, each.repeat, seed) for each in run.record.policies for seed in seeds]
    found = Counter((row.task, row.repeat, row.seed) for row in run.episodes if row.phase != "debug")
    missing = [key for key in planned if key not in found] if run.record.status == "completed" else []
    for keys, what in ((missing, "has no row"), (found - Counter(planned), "has a row too many")):
        for task, repeat, seed in keys:
            raise Refused(
                f"{run.path / EPISODES_FILE} {what} for {task}, repeat {repeat}, seed {seed}. "
                "Restore the file from a copy."
            )


def check_totals(run: Run) -> None:
    stated: dict[str, Any]
    if run.record.kind == "suite":
        summary = suite_summary(run)
        stated, file = summary.model_dump(), RESULTS_FILE
        derived = summarise_cases(summary.suite, run.cases, summary.planned, run.record.cost)
        found = derived.model_dump(include={"cases", "passed", "pass_rate", "ci95", "mean_score"})
    elif run.record.policies:
        _, seeds = _plan(run)
        planned = Counter(each.task for each in run.record.policies for _ in seeds)
        stated, file = {"score": run.score and run.score.model_dump()}, EPISODES_FILE
        found = {"score": score_run(run.episodes, planned).model_dump()}
    else:
        return
    for field, theirs, ours in differences({name: stated[name] for name in found}, found):
        if field.endswith("ci_estimates"):
            continue  # Another release may word it differently.
        raise Refused(
            f"{run.path / RUN_FILE} gives {field} as {theirs!r:.80}, but {run.path / file} adds up to {ours!r:.80}. "
            "One of them was changed. Restore it from a copy."
        )


def differences(a: Any, b: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each field that differs, with both values. An interval's last bits may differ between machines."""
    if isinstance(a, dict) and isinstance(b, dict):
        for key in {**a, **b}:
            yield from differences(a.get(key), b.get(key), f"{path}.{key}" if path else key)
    elif isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        for index, (left, right) in enumerate(zip(a, b, strict=True)):
            yield from differences(left, right, f"{path}[{index}]")
    elif a != b and not (isinstance(a, float) and isinstance(b, float) and math.isclose(a, b, abs_tol=1e-12)):
        yield path, a, b


def _plan(run: Run) -> tuple[Counter[str], tuple[int, ...]]:
    """The folders of the policies that the specification asks for, and their seeds."""
    specification = run.record.specification
    try:
        if run.record.kind == "replay":
            folders = [task_folder(*name.rsplit("/", 1)) for name in specification["policies"]]
            return Counter(folders), parse_seeds(specification["seeds"])
        config = PolicyConfig.model_validate(specification["evaluation"]["config"])
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Refused(
            f"{run.path / RUN_FILE}: the specification does not give its tasks and seeds. Restore it from a copy."
        ) from None
    folders = [task_folder(task, repeat) for task in config.tasks for repeat in range(config.repeats)]
    return Counter(folders), config.heldout_seeds
