"""The case flow: a `case.json`, a suite and an outside benchmark's items all run through it."""

import contextlib
import fnmatch
import json
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import Field, ValidationError

from dimos_policy.agents.agent import Agent, Limits
from dimos_policy.agents.setting_types import Names
from dimos_policy.errors import InfrastructureError, Refused, invalid, unknown
from dimos_policy.evaluations.cases.attempt import Cancelled, attempt_case
from dimos_policy.evaluations.cases.case import EvalCase, Suite
from dimos_policy.evaluations.cases.code_digest import code_digest
from dimos_policy.evaluations.cases.prepared import Prepared, prepare
from dimos_policy.evaluations.cases.summary import describe_case_scenes, summarise_cases
from dimos_policy.evaluations.flow import Flow, Services
from dimos_policy.evaluations.official import describe_agent
from dimos_policy.evaluations.settings import AgentLimits
from dimos_policy.explore.session import spend
from dimos_policy.jobs.job import Job, JobResult
from dimos_policy.jobs.pool import Pool
from dimos_policy.store.files import dump_record, sha256
from dimos_policy.store.records import Settings
from dimos_policy.store.results import RESULTS_FILE, SUMMARY_FILE, CaseResult, case_folder
from dimos_policy.store.run_directory import LOG_FILE, RunDirectory

_ATTEMPTS_FOLDER = "attempts"


class SuiteConfig(Settings):
    tasks: Names = ()
    """Globs of case ids."""
    tags: Names = ()
    """A case runs if it has any of these."""
    limit: int | None = Field(default=None, ge=1)
    retries: int = Field(default=0, ge=0, le=10)
    """Further attempts at a case that is lost to infrastructure. Each may spend as much as the first."""


def read_suite_config(values: Mapping[str, Any], source: str) -> SuiteConfig:
    try:
        return SuiteConfig.model_validate(values)
    except ValidationError as error:
        raise invalid(source, error, SuiteConfig.model_fields) from None


class CaseFlow(Flow):
    kind = "suite"

    def __init__(
        self, suite: Suite, config: SuiteConfig, agent: Agent, limits: AgentLimits, services: Services
    ) -> None:
        self._suite, self._config, self._agent, self._limits = suite, config, agent, limits
        self._services = services
        self._cases = prepare(_select(suite, config), suite, agent, services)
        private = {*suite.private, *(path for each in self._cases for path in each.private)}
        self._sandbox = services.sandbox(sorted(private))
        self._stopped_by: CaseResult | None = None

    def run(self, directory: RunDirectory) -> None:
        services, results = self._services, self._results(directory)
        done = {row.case_id for row in results if row.status != "infrastructure_error"}
        jobs = [
            Job(
                each.case.id,
                partial(self._solve, each, directory),
                each.task.affinity if each.task else "",
                0,
            )
            for each in self._cases
            if each.case.id not in done
        ]
        # A suite runs no episodes, so its workers are its agents.
        settings = services.settings
        at_once = settings.model_copy(
            update={"parallel_agents": settings.parallel_agents or settings.workers}
        )
        size = at_once.agents_at_once(self._agent)
        with (
            Pool(_ThreadWorker, size) as pool,
            services.progress.bar("Cases", len(self._cases), len(done)) as advance,
        ):
            try:
                for finished in pool.run(jobs):
                    finished.require()
                    if self._stopped_by is None:
                        advance()
            except BaseException:
                services.cancel.set()  # Closing the pool waits for the cases under way.
                raise
        if (cause := self._stopped_by) and (left := len(self._cases) - len(self._results(directory))):
            raise InfrastructureError(
                f"The suite stopped with {left} of its cases not started, since they would fail as "
                f"{cause.case_id} did: {cause.error}"
            )

    def specification(self) -> dict[str, Any]:
        config = self._config.model_dump(mode="json", exclude={"retries"})
        return {
            "evaluation": {"name": self._suite.name, "config": config},
            "agent": self._agent.describe(),
            "limits": self._limits.model_dump(),
        }

    def fingerprint(self) -> dict[str, Any]:
        cases = [each.case for each in self._cases]
        return {
            **{f"case {each.case.id}": _digest(each) for each in self._cases},
            # One for them all, since a short key could be guessed from its own digest.
            "graders": code_digest([case.grade for case in cases]),
            "selections": code_digest([getattr(case.environment, "select", ()) for case in cases]),
            "groups and tags": code_digest([(case.group, set(case.tags)) for case in cases]),
        }

    def estimate(self) -> dict[str, Any]:
        attempts, free = len(self._cases) * (1 + self._config.retries), self._agent.describe().get("scripted")
        return {
            "cases": len(self._cases),
            "retries": self._config.retries,
            "max_cost_usd": 0.0 if free else attempts * self._limits.max_cost_usd,
        }

    def summarise(self, directory: RunDirectory) -> dict[str, Any]:
        rows = self._results(directory)
        summary = summarise_cases(self._suite.name, rows, len(self._cases), spend(directory))
        directory.write_rows(RESULTS_FILE, rows)
        directory.write(".", {SUMMARY_FILE: dump_record(summary)})
        lost = [row for row in rows if row.status == "infrastructure_error"]
        error = lost and (
            f"Infrastructure failed in {len(lost)} of the cases, which count as misses. "
            f"The first was {lost[0].case_id}: {lost[0].error} See {LOG_FILE}."
        )
        return {
            "error": error or None,
            "agent": describe_agent(self._agent),
            **describe_case_scenes(rows),
            "provenance": {each.case.id: {"sha256": _digest(each), **each.identity} for each in self._cases},
            "report": summary.model_dump(mode="json"),
        }

    def _results(self, directory: RunDirectory) -> list[CaseResult]:
        stored = directory.journal.all("case")
        return [CaseResult(**stored[each.case.id]) for each in self._cases if each.case.id in stored]

    def _solve(self, prepared: Prepared, directory: RunDirectory) -> JobResult:
        with contextlib.suppress(Cancelled):
            for _ in range(1 + self._config.retries):
                if self._services.cancel.is_set() or self._stopped_by:
                    break
                if self._attempt(prepared, directory).status != "infrastructure_error":
                    break
        return JobResult(None)

    def _attempt(self, prepared: Prepared, directory: RunDirectory) -> CaseResult:
        case, journal = prepared.case, directory.journal
        number = (journal.get("attempts", case.id) or 0) + 1
        _set_aside(directory, case.id, number - 1)
        journal.add("attempts", case.id, number)
        settings = self._limits.model_dump()
        if case.timeout_s and "timeout_s" not in self._limits.model_fields_set:
            settings["timeout_s"] = case.timeout_s
        progress = self._services.progress
        limits = Limits(
            **settings, cancel=self._services.cancel, on_wait=lambda _, why: progress(f"{case.id}: {why}")
        )
        fields, permanent = attempt_case(
            prepared, self._agent, limits, self._sandbox, directory, f"{case.id}:{number}:"
        )
        before = journal.get("case", case.id)
        row = CaseResult(
            case_id=case.id,
            group=case.group or case.id,
            tags=tuple(sorted(case.tags)),
            instruction="\n".join(part if isinstance(part, str) else "[image]" for part in case.instruction),
            earlier_errors=(*before["earlier_errors"], before["error"]) if before else (),
            **spend(directory, f"{case.id}:").model_dump(exclude={"cached_tokens"}),
            **fields,
        )
        journal.add("case", case.id, row.model_dump(mode="json"))
        if row.status in ("infrastructure_error", "grader_error") and len(self._cases) > 1:
            first_line = str(row.error).partition("\n")[0]
            progress(f"{case.id}: {row.status}: {first_line:.200}")
        if permanent:
            self._stopped_by = row
        return row


class _ThreadWorker:
    """Agents hold the key, and graders are the user's closures, so a case runs in this process."""

    alive = True

    def __init__(self) -> None:
        self._busy = threading.Lock()

    def run(self, job: Job) -> JobResult:
        with self._busy:
            return job.work()

    def close(self) -> None:
        with self._busy:
            pass


def _select(suite: Suite, config: SuiteConfig) -> Sequence[EvalCase]:
    cases = list(suite.cases)
    for name, count in Counter(case.id.casefold() for case in cases).items():
        if count > 1:
            raise Refused(f"{suite.name}: {count} cases have the id {name!r}. Give each its own.")
    ids, tags = [case.id for case in cases], sorted({tag for case in cases for tag in case.tags})
    for tag in config.tags:
        if tag not in tags:
            raise unknown("tag", tag, tags)
    named: set[str] = set()
    for pattern in config.tasks or ["*"]:
        if not (matches := fnmatch.filter(ids, pattern)) and ids:
            raise unknown("case", pattern, ids)
        named.update(matches)
    cases = [
        each for each in cases if each.id in named and (not config.tags or set(each.tags) & set(config.tags))
    ]
    if not cases:
        raise Refused(f"{suite.name} has no cases{' with those names and tags' if ids else ''}.")
    return cases[: config.limit]


def _digest(prepared: Prepared) -> str:
    """Of what the agent is asked, and never of an answer."""
    case = prepared.case
    parts = [part if isinstance(part, str) else sha256(part.data) for part in case.instruction]
    return sha256(
        json.dumps([parts, prepared.identity, case.timeout_s, case.threshold], default=str).encode()
    )


def _set_aside(directory: RunDirectory, case_id: str, number: int) -> None:
    """An attempt starts afresh, and the files of the one before stay on record."""
    folder = directory.path / case_folder(case_id)
    for path in [each for each in folder.glob("*") if each.name != _ATTEMPTS_FOLDER]:
        (kept := folder / _ATTEMPTS_FOLDER / str(number)).mkdir(parents=True, exist_ok=True)
        path.rename(kept / path.name)
