"""From the rows of a suite to its score. No case that has a grader drops out."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from dimos_policy.stats import clustered_wilson
from dimos_policy.store.results import CaseResult, SuiteSummary
from dimos_policy.store.steps import Usage


def summarise_cases(suite: str, rows: Sequence[CaseResult], planned: int, spent: Usage) -> SuiteSummary:
    counted, groups = [row for row in rows if row.score is not None], defaultdict(list)
    for row in counted:
        groups[row.group].append(bool(row.passed))
    whole, passed = bool(counted) and len(rows) == planned, sum(map(sum, groups.values()))
    statuses = [row.status for row in rows]
    return SuiteSummary(
        suite=suite,
        planned=planned,
        cases=len(rows),
        groups=len({row.group for row in rows}),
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
