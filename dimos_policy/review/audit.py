"""Whether a run's files agree with each other. Nothing is simulated here."""

from collections.abc import Iterator
from typing import Any

from dimos_policy.errors import Refused
from dimos_policy.review.run import (
    Run,
    check_rows,
    check_totals,
    differences,
    episode_file,
    frozen_artifact,
    inside,
    name_episode,
)
from dimos_policy.store.action_log import ACTION_LOG, load_action_log
from dimos_policy.store.artifact import load_artifact
from dimos_policy.store.files import sha256
from dimos_policy.store.journal import read_journal
from dimos_policy.store.records import EpisodeRow, task_folder
from dimos_policy.store.run_directory import EPISODES_FILE, JOURNAL_FILE, RUN_FILE


def audit(run: Run) -> None:
    """Raises `Refused` at the first disagreement. The checks that can name an episode come first."""
    check_rows(run)
    for check in (_policies, _action_logs, _journal, _conditions):
        for problem in check(run):
            raise Refused(problem)
    check_totals(run)


def _policies(run: Run) -> Iterator[str]:
    frozen = {
        (each.task, each.repeat): frozen_artifact(run, each.task, each.repeat) for each in run.record.policies
    }
    for row in run.episodes:
        artifact = frozen.get((row.task, row.repeat))
        if row.phase == "debug":
            artifact = load_artifact(
                inside(run, f"{task_folder(row.task, row.repeat)}/submissions/{row.trial}")
            )
        elif artifact and row.initial_state_sha256 in artifact.manifest.debug_scenes and not row.seen:
            yield f"{_row(run, row)} is a scene that the agent saw, and is not marked so."
        if row.policy_sha256 != (artifact and artifact.sha256):
            yield f"{_row(run, row)} ran another policy than the one in {task_folder(row.task, row.repeat)}."


def _action_logs(run: Run) -> Iterator[str]:
    for row in run.episodes:
        if row.success and row.status != "completed":
            yield f"{_row(run, row)} is a success with the status {row.status}."
        if row.actions_sha256 is None:
            if row.success or (row.policy_sha256 and row.status != "infrastructure_error"):
                yield f"{_row(run, row)} has an outcome and no action log."
            continue
        path = episode_file(run, row, ACTION_LOG)
        steps = len(load_action_log(path).actions)
        if sha256(path.read_bytes()) != row.actions_sha256:
            yield f"{path} has changed: its SHA-256 is not the actions_sha256 of {name_episode(row)}."
        if steps != row.steps:
            yield f"{_row(run, row)} has {row.steps} steps, and {path} holds {steps}."


def _journal(run: Run) -> Iterator[str]:
    path = run.path / JOURNAL_FILE
    try:
        entries, _ = read_journal(path)
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. Restore it from a copy.") from None
    written = {_key(data): data for data in entries["episode"].values()}
    for row in run.episodes:
        stated = row.model_dump(mode="json")
        if (entry := written.pop(_key(stated), None)) is None:
            yield f"{_row(run, row)} is not in {path}."
            continue
        for field, ours, theirs in differences({name: stated.get(name) for name in entry}, entry):
            yield f"{_row(run, row)} gives {field} as {ours!r:.80}, and {path} as {theirs!r:.80}."
    for task, repeat, phase, seed, _ in written:
        yield f"{run.path / EPISODES_FILE} has no row for {task}, repeat {repeat}, {phase} seed {seed}; {path} has."
    start, record = entries["run"].get("start", {}), run.record.model_dump(mode="json")
    began = {name: start.get(name) for name in ("run_id", "kind", "started_at", "specification")}
    began["provenance"] = {**start.get("fingerprint", {}), **entries["survey"]}
    began["explorations"] = _by_folder(list(entries["exploration"].values()))
    record["explorations"] = _by_folder(record["explorations"])
    for field, ours, theirs in differences({name: record[name] for name in began}, began):
        yield f"{run.path / RUN_FILE} gives {field} as {ours!r:.80}, and {path} as {theirs!r:.80}."


def _conditions(run: Run) -> Iterator[str]:
    """The marks beside a score must be those that its specification and its rows call for."""
    record, protocol, file = run.record, run.record.protocol, run.path / RUN_FILE
    if protocol is None:
        yield f"{file} has no protocol."
        return
    stated = {
        "isolation": record.isolation,
        "clock": protocol.clock,
        "timeout": protocol.timeout_s,
        "agent": record.agent,
    }
    for field, ours, theirs in differences(
        stated, {name: record.specification.get(name, stated[name]) for name in stated}
    ):
        yield f"{file} gives {field} as {ours!r:.80}, and its specification as {theirs!r:.80}."
    if protocol.official and protocol.departures:
        yield f"{file} calls the protocol official, and lists departures from it."
    for row in run.episodes:
        if row.phase != "debug":
            if (row.seen and protocol.official) or not set(row.departures) <= set(protocol.departures):
                yield f"{file} leaves out that {name_episode(row)} was off-protocol."
            if row.status == "infrastructure_error" and record.status == "completed":
                yield f"{file} calls the run completed, and {name_episode(row)} was lost to infrastructure."


def _row(run: Run, row: EpisodeRow) -> str:
    return f"{run.path / EPISODES_FILE}: {name_episode(row)}"


def _key(data: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(data.get(name) for name in ("task", "repeat", "phase", "seed", "trial"))


def _by_folder(explorations: list[dict[str, Any]]) -> dict[str, Any]:
    return {f"{each.get('task')}/{each.get('repeat')}": each for each in explorations}
