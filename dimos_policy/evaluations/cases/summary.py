"""From the rows of a suite to its score. No case that has a grader drops out."""

import json
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from dimos_policy.episode.world import Verdict
from dimos_policy.evaluations.cases.case import question_digest
from dimos_policy.evaluations.cases.prepared import Prepared
from dimos_policy.evaluations.policies.scoring import Seeds
from dimos_policy.stats import clustered_wilson
from dimos_policy.store.files import sha256
from dimos_policy.store.results import CaseResult, SuiteSummary
from dimos_policy.store.steps import Usage


def summarise_cases(suite: str, rows: Sequence[CaseResult], planned: int, spent: Usage) -> SuiteSummary:
    counted, groups = [row for row in rows if row.score is not None], defaultdict(list)
    joined = join_groups(rows)
    for row in counted:
        groups[joined[row.group]].append(bool(row.passed))
    whole, passed = bool(counted) and len(rows) == planned, sum(map(sum, groups.values()))
    statuses = [row.status for row in rows]
    return SuiteSummary(
        suite=suite,
        planned=planned,
        cases=len(rows),
        groups=len(set(joined.values())),
        passed=passed,
        pass_rate=passed / len(counted) if whole else None,
        ci95=clustered_wilson([(sum(each), len(each)) for each in groups.values()]) if whole else None,
        ci_method=("wilson" if len(groups) == len(counted) else "clustered_wilson") if whole else None,
        mean_score=fmean(row.score or 0.0 for row in counted) if whole else None,
        invalid=statuses.count("invalid"),
        ungraded=len(rows) - len(counted),
        timeouts=sum(row.stop_reason == "timeout" for row in rows),
        grader_errors=statuses.count("grader_error"),
        infrastructure_errors=statuses.count("infrastructure_error"),
        **spent.model_dump(exclude={"cached_tokens"}),
    )


def scene_fields(prepared: Prepared, verdict: Verdict) -> dict[str, Any]:
    """What a `Sim`'s row says of its scene. Another question about the same scene is no repeat."""
    task = prepared.task
    assert task is not None
    asked = question_digest(prepared.case.instruction)
    scene = [task.affinity, task.options, task.horizon, verdict.initial_state_sha256, asked]
    return {
        "solved_at_start": verdict.solved_at_start,
        "scene_sha256": sha256(json.dumps(scene, default=str).encode()),
    }


def describe_case_scenes(rows: Sequence[CaseResult]) -> dict[str, Seeds]:
    """The `solved_at_start` and `repeated_scenes` of a suite's run."""
    first = {row.scene_sha256: row for row in reversed(rows)}
    return {
        "solved_at_start": {row.case_id: () for row in rows if row.solved_at_start},
        "repeated_scenes": {
            row.case_id: () for row in rows if row.scene_sha256 and first[row.scene_sha256] is not row
        },
    }


def join_groups(rows: Sequence[CaseResult]) -> dict[str, str]:
    """For each group, the one that it counts as: groups that share a scene are one draw."""
    joined = {row.group: row.group for row in rows}
    first = {row.scene_sha256: row.group for row in reversed(rows)}
    for row in rows:
        old, new = joined[row.group], joined[first[row.scene_sha256]]
        if row.scene_sha256 and old != new:
            joined = {group: new if head == old else head for group, head in joined.items()}
    return joined
