"""`verify`: does a run's score follow from its action logs?"""

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal

from dimos_policy.episode.machine import refuse_unfit_machine
from dimos_policy.episode.runner import Episode
from dimos_policy.episode.survey import DIGESTS, comparable
from dimos_policy.episode.task import Task
from dimos_policy.episode.world import open_world, play
from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.evaluations.policies.benchmark import Benchmark
from dimos_policy.evaluations.policies.protocol import protocol_departures
from dimos_policy.evaluations.policies.scoring import by_task
from dimos_policy.evaluations.policies.surveyed import survey_tasks
from dimos_policy.evaluations.replay.drift import shorten
from dimos_policy.evaluations.runner.services import Services, open_services
from dimos_policy.evaluations.runner.settings import RunSettings
from dimos_policy.jobs.environment import installed_version, this_platform
from dimos_policy.jobs.job import Job, JobResult
from dimos_policy.progress import Progress
from dimos_policy.review.audit import audit
from dimos_policy.review.run import (
    PathLike,
    Run,
    episode_file,
    find_run,
    frozen_artifact,
    name_episode,
    read_run,
    specification_of,
    versions_of,
)
from dimos_policy.review.wording import marks, name_seeds
from dimos_policy.review.worlds import find_benchmark, tasks_of
from dimos_policy.store.action_log import ACTION_LOG, ActionLog, load_action_log
from dimos_policy.store.files import sha256
from dimos_policy.store.records import EpisodeOutcome, EpisodeRow, Record

_BITS = ("initial_state_sha256", "steps", "final_state_sha256", "reward")
_Result = EpisodeOutcome | str
"""An outcome, or why there is none."""
_HEADLINES = {
    "identical": "IDENTICAL: every state, success and total is reproduced to the bit.",
    "same_outcomes": "SAME OUTCOMES: every success and total is reproduced, with different last bits.",
    "different": "DIFFERENT: this run does not verify.",
    "unreadable": "UNREADABLE: this run does not verify.",
}


class Verification(Record):
    """What `verify` returns. It is true if the run holds, prints as the command does, and has the fields of `--json`.

    `resimulated` counts the action logs that were simulated again, and `rerun` the policies that were run again.
    `different_outcomes` counts the episodes that ended otherwise, and `different_bits` those that differ only in bits.
    """

    schema_version: str = "1.1"
    verdict: Literal["identical", "same_outcomes", "different", "unreadable"]
    ok: bool = False
    """Whether `verdict` is `identical` or `same_outcomes`."""
    first_difference: str | None = None
    """The first thing that did not match or could not be read, in words."""
    resimulated: int = 0
    rerun: int = 0
    without_log: int = 0
    """Failures with nothing to simulate: no policy was frozen, or infrastructure failed."""
    different_outcomes: int = 0
    different_bits: int = 0
    drift: tuple[str, ...] = ()
    """How this machine and install differ from the run's."""
    score: str | None = None
    """The score that was confirmed, with its marks."""
    notes: tuple[str, ...] = ()
    """The marks in full, and what this release would report otherwise than the run does."""

    def __bool__(self) -> bool:
        return self.ok

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook shows what the command prints."""
        printer.text(str(self))

    def __str__(self) -> str:
        lines = [_HEADLINES[self.verdict]]
        if self.first_difference:
            lines.append(f"First difference: {self.first_difference}")
        if self.resimulated or self.without_log:
            counts = {
                "policy run again": self.rerun,
                "failures with no action log": self.without_log,
                "different outcomes": self.different_outcomes,
                "different bits": self.different_bits,
            }
            beside = "".join(f"; {name}: {count}" for name, count in counts.items() if count)
            lines.append(f"Action logs simulated again: {self.resimulated}{beside}")
        lines += [f"Drift: {line}" for line in self.drift]
        lines += [f"Score: {self.score}"] if self.score else []
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


@dataclass(frozen=True)
class _Difference:
    outcome: bool
    """As opposed to bits."""
    text: str


def verify_run(
    path: PathLike,
    settings: RunSettings,
    progress: Progress,
    *,
    rerun: bool = False,
    benchmark: str | Benchmark | None = None,
) -> Verification:
    """Raises `Refused` only when the check cannot be made here. A damaged run is a verdict."""
    folder = find_run(path)
    try:
        run = read_run(folder)
    except Refused as refusal:
        return Verification(verdict="unreadable", first_difference=str(refusal))
    if not run.record.policies:
        raise Refused(
            f"{folder} is a run of kind {run.record.kind!r}. Only a benchmark's runs and replays verify."
        )
    try:
        notes = audit(run)
    except Refused as refusal:
        return Verification(verdict="different", first_difference=str(refusal))
    assert run.record.protocol is not None
    if rerun and run.record.served:
        raise Refused(
            f"{folder} scored a policy on a server, and holds none to run again. Leave out --rerun: its action logs "
            "still show that those actions earn the score, though not that the server chose them. To ask the server "
            "again, make a new run with `dimos-policy eval server`, and `compare` the two."
        )
    if rerun and run.record.protocol.clock != "lockstep":
        raise Refused("Under the realtime clock a policy never acts the same way twice. Leave out --rerun.")
    subject = find_benchmark(run, benchmark)
    tasks, notes = tasks_of(run, subject), (*notes, *_unmarked_departures(run, subject))
    # Without a rerun no agent-written code runs, so the check works where there is no sandbox.
    conditions = {"timeout": run.record.protocol.timeout_s, **({} if rerun else {"isolation": "process"})}
    if rerun:
        refuse_unfit_machine(run.record.protocol.timeout_s)
    with open_services(settings.model_copy(update=conditions), progress) as services:
        return _simulate(replace(run, notes=notes), tasks, services, rerun)


def _unmarked_departures(run: Run, benchmark: Benchmark) -> Iterator[str]:
    """A run keeps the marks that it was published with, though the benchmark or our rules may have changed."""
    protocol, seeds = run.record.protocol, specification_of(run).scored_seeds
    assert protocol is not None
    today = protocol_departures(benchmark, seeds, protocol.timeout_s)
    if unmarked := [each for each in today if each not in protocol.departures]:
        yield f"Made here today, the run would be marked off-protocol for: {'; '.join(unmarked)}."


def _resimulate(task: Task, seed: int, log: ActionLog, settle: bool = False) -> JobResult[EpisodeOutcome]:
    """The outcome, so far as the world alone decides it."""
    with open_world(task, seed) as world:
        if log.actions.shape[1] != len(world.spec.action_low):
            raise InfrastructureError("The actions are not of the size that the world takes.")
        for _ in play(world, log):
            pass
        verdict = world.finish(settle)
        outcome = EpisodeOutcome(
            status="completed",
            success=verdict.success,
            solved_at_start=verdict.solved_at_start,
            reward=verdict.reward,
            steps=len(verdict.log.actions),
            initial_state_sha256=world.initial_state_sha256,
            final_state_sha256=verdict.final_state_sha256,
            departures=tuple(map(str, world.spec.provenance.get("departures", ()))),
        )
        return JobResult(outcome)


def _simulate(run: Run, tasks: Mapping[str, Task], services: Services, rerun: bool) -> Verification:
    drift = tuple(dict.fromkeys(_drift(run, tasks, services, rerun)))
    rows = [row for row in run.episodes if row.actions_sha256]
    again = [row for row in rows if rerun and row.phase != "debug"]
    # Our own world or blueprint may have changed since, and its digest of then cannot tell.
    unknown = any(
        DIGESTS not in versions_of(run, name) and (task.world.is_ours or (rerun and task.blueprint.is_ours))
        for name, task in tasks.items()
    )
    results = _resimulate_all(run, rows, tasks, services, bool(drift) or unknown)
    compared = ("solved_at_start", "success", "departures")
    found: list[_Difference] = []
    for row in rows:
        found += _differ(row, results[row], compared, _BITS, "its action log gives")
    found += _rerun_all(run, again, tasks, services)
    late = services.ledger.late_files().items()
    drift += tuple(f"{name} has changed" for name, now in late if run.record.late_files.get(name, now) != now)
    if found and unknown:
        drift = (*drift, "an earlier release made the run, and its code cannot be compared with this one's")
    outcomes = [each.text for each in found if each.outcome]
    first = next(iter(outcomes or [each.text for each in found]), None)
    unexplained = bool(found and not outcomes and not drift)
    if unexplained:
        first = (
            f"{first} The outcomes are the same, but so are the CPU and the versions, so the bits should be too. "
            "Either the run was changed, or it is not repeatable."
        )
    ok, score = not outcomes and not unexplained, run.score
    assert score is not None
    return Verification(
        verdict="different" if not ok else "same_outcomes" if found else "identical",
        ok=ok,
        first_difference=first,
        resimulated=len(rows),
        rerun=len(again),
        without_log=len(run.episodes) - len(rows),
        different_outcomes=len(outcomes),
        different_bits=len(found) - len(outcomes),
        drift=drift,
        score=", ".join([f"{score.successes}/{score.episodes}", *run.marks]) if ok else None,
        notes=(*map(str, marks(run.record)), *run.notes, *_unmarked_starts(results)) if ok else (),
    )


def _unmarked_starts(results: Mapping[EpisodeRow, _Result]) -> Iterator[str]:
    rows = [row for row, now in results.items() if row.phase != "debug" and _was_not_noticed(row, now)]
    if rows:
        seeds = "; ".join(name_seeds(by_task((row.task, row.seed) for row in rows)))
        yield (
            f"The goal is met at the start of {seeds}, which the run's release did not check. "
            f"{sum(row.success for row in rows)} of its successes would not count today: replay it."
        )


def _was_not_noticed(row: EpisodeRow, now: _Result) -> bool:
    return row.solved_at_start is None and isinstance(now, EpisodeOutcome) and bool(now.solved_at_start)


def _resimulate_all(
    run: Run, rows: Sequence[EpisodeRow], tasks: Mapping[str, Task], services: Services, drifted: bool
) -> dict[EpisodeRow, _Result]:
    def simulate(rows: Sequence[EpisodeRow], settle: bool, label: str) -> dict[EpisodeRow, _Result]:
        jobs = []
        for row in rows:
            log, task = load_action_log(episode_file(run, row, ACTION_LOG)), tasks[row.task]
            jobs.append(Job(row.folder, partial(_resimulate, task, row.seed, log, settle), task.affinity))
        return dict(zip(rows, _results(jobs, services, label), strict=True))

    results = simulate(rows, False, "Action logs")
    # A log ends at the tick of its success, which other last bits may put a tick later. So the world then
    # settles, as it does for any policy that returns.
    short = [
        row
        for row, now in results.items()
        if drifted and row.success and isinstance(now, EpisodeOutcome) and not now.success
        if now.final_state_sha256 != row.final_state_sha256
    ]
    results |= simulate(short, True, "Settling")
    for row, now in results.items():
        if isinstance(now, EpisodeOutcome):
            # A policy's fault fails its episode whatever the world says.
            success = now.success and row.status == "completed"
            departures = tuple(dict.fromkeys([*row.departures, *now.departures]))
            results[row] = now.model_copy(update={"success": success, "departures": departures})
    return results


def _rerun_all(
    run: Run, rows: Sequence[EpisodeRow], tasks: Mapping[str, Task], services: Services
) -> Iterator[_Difference]:
    artifact = cache(lambda task, repeat: frozen_artifact(run, task, repeat))
    jobs = []
    for row in rows:
        episode = Episode(artifact(row.task, row.repeat), tasks[row.task], row.repeat, row.seed, row.phase)
        jobs.append(episode.job(services.settings.isolation, services.settings.timeout))
    for row, now in zip(rows, _results(jobs, services, "Policies"), strict=True):
        # Where a time limit cuts an episode off depends on the machine's speed.
        cut = row.status == "timed_out" or (isinstance(now, EpisodeOutcome) and now.status == "timed_out")
        bits = () if cut else ("status", *_BITS, "actions_sha256")
        yield from _differ(
            row, _as_packed(run, row, now), ("success",), bits, "running the policy again gives"
        )


def _as_packed(run: Run, row: EpisodeRow, now: _Result) -> _Result:
    """Equal actions get the row's digest. That is of a zip file, whose headers differ between releases of Python."""
    if isinstance(now, str) or now.actions_sha256 == row.actions_sha256:
        return now
    same = now.actions_sha256 == sha256(load_action_log(episode_file(run, row, ACTION_LOG)).dump())
    return now.model_copy(update={"actions_sha256": row.actions_sha256}) if same else now


def _results(jobs: Sequence[Job[EpisodeOutcome]], services: Services, label: str) -> list[_Result]:
    """In the jobs' order."""
    results: dict[str, _Result] = {}
    with services.progress.bar(label, len(jobs)) as advance:
        for finished in services.pool.run(jobs):
            result = finished.result
            results[finished.job.key] = result.value if result else str(finished.failures[-1])
            advance()
    return [results[job.key] for job in jobs]


def _differ(
    row: EpisodeRow, now: _Result, outcomes: Sequence[str], bits: Sequence[str], source: str
) -> Iterator[_Difference]:
    if isinstance(now, str):
        yield _Difference(True, f"{name_episode(row)}: {source} no outcome. {now}")
        return
    if row.solved_at_start is None:
        # An old run is held to the rules of its release, and a note says what today's would change.
        excused = {"solved_at_start", "success"} if _was_not_noticed(row, now) else {"solved_at_start"}
        outcomes = [name for name in outcomes if name not in excused]
    if field := next((name for name in (*outcomes, *bits) if getattr(row, name) != getattr(now, name)), None):
        text = f"{name_episode(row)}: {field} is recorded as {getattr(row, field)}, and {source} {getattr(now, field)}."
        yield _Difference(field in outcomes, text)


def _drift(run: Run, tasks: Mapping[str, Task], services: Services, rerun: bool) -> Iterator[str]:
    record = run.record
    here = this_platform()
    pairs = [(record.platform, here), (record.versions, {name: _version(name) for name in record.versions})]
    for each in survey_tasks([(task, ()) for task in tasks.values()], services):
        recorded = versions_of(run, each.task.name)
        pairs.append(comparable(recorded, each.survey.versions, each.survey.old_digests))
        if record.protocol and (horizon := record.protocol.horizons.get(each.task.name)):
            pairs.append(({"horizon": str(horizon)}, {"horizon": str(each.horizon)}))
    for policy in record.policies if rerun else ():
        if artifact := frozen_artifact(run, policy.task, policy.repeat):
            packages = artifact.manifest.packages
            pairs.append((packages, {name: _version(name) for name in packages}))
    for then, now in pairs:
        for name in {**then, **now}:
            old, new = then.get(name, "none"), now.get(name, "none")
            if old != new and (rerun or name != "blueprint"):
                yield f"{name} was {shorten(str(old))}, and is {shorten(new)} here"


def _version(name: str) -> str:
    return platform.python_version() if name == "python" else installed_version(name) or "none"
