"""`compare`: is B better than A?"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from dimos_policy import stats
from dimos_policy.errors import Refused
from dimos_policy.review.run import Run, differences, suite_summary
from dimos_policy.seeds import format_seeds
from dimos_policy.store.records import Record


class _Key(NamedTuple):
    task: str
    """Or a case's id."""
    repeat: int = 0
    seed: int | None = None


_Outcomes = Mapping[_Key, bool]


class Side(Record):
    path: str
    marks: tuple[str, ...]


class Difference(Record):
    successes_a: int
    episodes_a: int
    successes_b: int
    episodes_b: int
    difference: float
    """B's rate minus A's."""
    ci95: tuple[float, float]
    p_value: float
    only_a: int | None = None
    """If paired: how often A succeeded where B failed."""
    only_b: int | None = None


class Flip(Record):
    task: str
    """Or a case's id."""
    repeat: int
    seed: int | None
    succeeded: Literal["a", "b"]


class Comparison(Difference):
    schema_version: str = "1.0"
    a: Side
    b: Side
    paired: bool
    test: Literal["mcnemar_exact", "fisher_exact"]
    ci_method: Literal["tango", "newcombe"]
    ci_estimates: str
    tasks: dict[str, Difference]
    flipped: tuple[Flip, ...]
    unpaired_a: tuple[str, ...]
    """What was left out of A."""
    unpaired_b: tuple[str, ...]
    notes: tuple[str, ...]

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook shows what the command prints."""
        printer.text(str(self))

    def __str__(self) -> str:
        lines = [
            f"{name}: {side.path}" + (f"  [{', '.join(side.marks)}]" if side.marks else "")
            for name, side in (("A", self.a), ("B", self.b))
        ]
        rows = {**self.tasks, **({} if len(self.tasks) == 1 else {"all": self})}
        table = [
            ("", "A", "B", "B - A, points", "95% interval", "p"),
            *(_cells(*each) for each in rows.items()),
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table), ""]
        lines.append(
            "Paired: Tango's interval and an exact McNemar test."
            if self.paired
            else "UNPAIRED, since the runs share no seed: Newcombe's interval and Fisher's exact test."
        )
        better = "B" if self.difference > 0 else "A"
        shown = f"{better} is better" if self.p_value < 0.05 else "No difference is shown"
        lines.append(f"{shown} at the 5% level, for {self.ci_estimates}.")
        for name in ("a", "b"):
            keys = [
                _Key(each.task, each.repeat, each.seed) for each in self.flipped if each.succeeded == name
            ]
            lines += [f"Only {name.upper()} succeeded: {line}" for line in _describe(keys)]
        lines += [f"Left out of A: {line}" for line in self.unpaired_a]
        lines += [f"Left out of B: {line}" for line in self.unpaired_b]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def compare_runs(a: Run, b: Run) -> Comparison:
    """Raises `Refused` if the two did not run under the same protocol."""
    ours, theirs = _outcomes(a), _outcomes(b)
    shared = {key.task for key in ours} & {key.task for key in theirs}
    if changes := list(differences(_protocol(a, shared), _protocol(b, shared))):
        raise Refused(
            f"{a.path} and {b.path} ran under different protocols:\n"
            + "".join(
                f"  {field} is {old!r:.200} in A, and {new!r:.200} in B\n" for field, old, new in changes[:10]
            )
            + "Run or replay one of them under the other's settings."
        )
    if not shared:
        raise Refused(f"{a.path} and {b.path} have no scored {'case' if a.cases else 'task'} in common.")
    pairs = ours.keys() & theirs.keys()
    kept_a, kept_b = (
        {key: won for key, won in side.items() if (key in pairs if pairs else key.task in shared)}
        for side in (ours, theirs)
    )
    tasks_a, tasks_b = _by_task(kept_a), _by_task(kept_b)
    return Comparison(
        **dict(_difference(kept_a, kept_b)),
        a=Side(path=str(a.path), marks=tuple(a.marks)),
        b=Side(path=str(b.path), marks=tuple(b.marks)),
        paired=bool(pairs),
        test="mcnemar_exact" if pairs else "fisher_exact",
        ci_method="tango" if pairs else "newcombe",
        ci_estimates="these agents on new cases like these"
        if a.cases
        else "these policies on new scenes of these tasks",
        tasks={} if a.cases else {task: _difference(tasks_a[task], tasks_b[task]) for task in tasks_a},
        flipped=tuple(
            Flip(**key._asdict(), succeeded="a" if won else "b")
            for key, won in kept_a.items()
            if pairs and won != kept_b[key]
        ),
        unpaired_a=(*_describe(key for key in ours if key not in kept_a), *_unscored(a)),
        unpaired_b=(*_describe(key for key in theirs if key not in kept_b), *_unscored(b)),
        notes=tuple(dict.fromkeys(_notes(a, b, [*kept_a, *kept_b]))),
    )


def _outcomes(run: Run) -> _Outcomes:
    if run.record.kind == "suite":
        return {_Key(row.case_id): row.passed for row in run.cases if row.passed is not None}
    if run.score is None:
        raise Refused(
            f"{run.path} is a run of kind {run.record.kind!r}, which has no episodes or cases to compare."
        )
    scored = {task for task, score in run.score.tasks.items() if score.success_rate is not None}
    rows = (row for row in run.episodes if row.phase != "debug" and row.task in scored)
    return {_Key(row.task, row.repeat, row.seed): row.success for row in rows}


def _unscored(run: Run) -> list[str]:
    tasks = run.score.tasks if run.score else {}
    return [
        *(f"{task}, which has no score" for task, score in tasks.items() if score.success_rate is None),
        *(f"{row.case_id}, which has no grader" for row in run.cases if row.passed is None),
    ]


def _protocol(run: Run, tasks: set[str]) -> dict[str, Any]:
    """As far as it bears on these tasks."""
    if (protocol := run.record.protocol) is None or run.record.kind == "suite":
        asked = {case: digest for case, digest in run.record.provenance.items() if case in tasks}
        return {"suite": suite_summary(run).suite, "cases": asked}
    here = {each for row in run.episodes if row.task in tasks for each in row.departures}
    elsewhere = {each for row in run.episodes for each in row.departures} - here
    return protocol.model_dump(exclude={"official"}) | {
        "horizons": {task: horizon for task, horizon in protocol.horizons.items() if task in tasks},
        "departures": "; ".join(sorted(set(protocol.departures) - elsewhere)) or None,
    }


def _difference(a: _Outcomes, b: _Outcomes) -> Difference:
    count_a, count_b = (sum(a.values()), len(a)), (sum(b.values()), len(b))
    only_a = only_b = None
    if a.keys() == b.keys():
        only_a, only_b = sum(a[key] > b[key] for key in a), sum(b[key] > a[key] for key in a)
        bounds, p_value = stats.paired_difference(only_a, only_b, len(a)), stats.mcnemar(only_a, only_b)
    else:
        bounds, p_value = stats.unpaired_difference(count_a, count_b), stats.fisher(count_a, count_b)
    return Difference(
        successes_a=count_a[0],
        episodes_a=len(a),
        successes_b=count_b[0],
        episodes_b=len(b),
        difference=count_b[0] / len(b) - count_a[0] / len(a),
        ci95=bounds,
        p_value=p_value,
        only_a=only_a,
        only_b=only_b,
    )


def _notes(a: Run, b: Run, compared: Sequence[_Key]) -> Iterator[str]:
    for name, run in (("A", a), ("B", b)):
        statuses = [
            *(row.status for row in run.episodes if row.phase != "debug"),
            *(row.status for row in run.cases),
        ]
        if lost := statuses.count("infrastructure_error") + statuses.count("grader_error"):
            yield f"{lost} of {name}'s failures are the infrastructure's or a grader's, and count against it."
    if any(key.repeat for key in compared) or len({row.group for row in a.cases}) < len(a.cases):
        yield (
            "The test takes every outcome as independent. Those that share a scene or a group may not be, "
            "so the interval may be too narrow, and p too small."
        )
    if a.record.explorations or b.record.explorations:
        yield "Another exploration would give other policies. To compare agents, see the spread under --repeats."
    for task in dict.fromkeys(key.task for key in compared):
        for field, _, _ in differences(a.record.provenance.get(task), b.record.provenance.get(task)):
            yield f"The runs differ in the version or digest of: {field}."
    scenes = {
        (row.task, row.seed): row.initial_state_sha256 for row in a.episodes if row.initial_state_sha256
    }
    for row in b.episodes:
        if row.initial_state_sha256 and scenes.get((row.task, row.seed)) not in (
            None,
            row.initial_state_sha256,
        ):
            yield f"The same seed does not give the same initial state in both, as in {row.task}, seed {row.seed}."
            break


def _by_task(outcomes: _Outcomes) -> Mapping[str, _Outcomes]:
    tasks: dict[str, dict[_Key, bool]] = defaultdict(dict)
    for key, won in outcomes.items():
        tasks[key.task][key] = won
    return tasks


def _describe(keys: Iterable[_Key]) -> list[str]:
    seeds: dict[str, list[int]] = defaultdict(list)
    for task, repeat, seed in keys:
        seeds[f"{task}, repeat {repeat}" if repeat else task] += [] if seed is None else [seed]
    return [f"{name}, seeds {format_seeds(each)}" if each else name for name, each in seeds.items()]


def _cells(name: str, each: Difference) -> tuple[str, ...]:
    return (
        name,
        f"{each.successes_a}/{each.episodes_a}",
        f"{each.successes_b}/{each.episodes_b}",
        f"{100 * each.difference:+.1f}",
        f"{100 * each.ci95[0]:+.1f} to {100 * each.ci95[1]:+.1f}",
        f"{each.p_value:.2g}",
    )
