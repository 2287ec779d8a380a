"""Which policy a replay runs on which task: `--task` as a filter, or as `FROM=TO`."""

import dataclasses
import fnmatch
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dimos_policy.errors import Refused, unknown
from dimos_policy.evaluations.policies.benchmark import Benchmark, select_tasks, task_names
from dimos_policy.evaluations.replay.source import Entry


class TaskChoice:
    """The entries that the patterns pick, each with the name or glob of the tasks that it is to run on."""

    def __init__(self, entries: Sequence[Entry], patterns: Sequence[str], count_missing: bool) -> None:
        self._count_missing = count_missing
        self._wanted: list[str] = []
        self._moves = [] if patterns else [(entry, entry.task) for entry in entries]
        for pattern in (part.strip() for each in patterns for part in each.split(",")):
            self._moves += self._pick(entries, pattern)
        # With nothing picked every task counts as missing, and the entries still say which benchmark it is.
        self._settings = [entry.setting for entry, _ in self._moves] or [entry.setting for entry in entries]

    def benchmark(self) -> str | None:
        """The target that the policies were frozen for."""
        places = {setting.benchmark: setting.path for setting in reversed(self._settings)}
        if len(places) > 1:
            listed = ", ".join(f"{name} (as in {path})" for name, path in sorted(places.items()))
            raise Refused(
                f"A run scores one benchmark, and these policies are for {len(places)}: {listed}.\n"
                "Name the folder of one, or choose its tasks with --task."
            )
        return self._settings[0].target

    def config(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The options and the horizon that the policies were frozen with, under those of the user."""
        first, *others = [{**each.options, "horizon": each.horizon, **overrides} for each in self._settings]
        for setting, other in zip(self._settings[1:], others, strict=True):
            if key := next((key for key in {**first, **other} if first.get(key) != other.get(key)), None):
                raise Refused(
                    f"{self._settings[0].path} was frozen with {key}={first.get(key)!r}, and {setting.path} with "
                    f"{other.get(key)!r}. Choose one for both with --set evaluation.{key}=VALUE, or replay them apart."
                )
        return first

    def place(self, benchmark: Benchmark, options: Mapping[str, Any]) -> list[Entry]:
        """Each entry under the task that it runs on, in the benchmark's order."""
        order = {name: index for index, name in enumerate(task_names(benchmark, options))}
        placed: dict[tuple[str, int], Entry] = {}
        for entry, goal in self._moves:
            for name in [goal] if goal in order else select_tasks(benchmark, [goal], options):
                if (other := placed.setdefault((name, entry.repeat), entry)) is not entry:
                    raise Refused(
                        f"--task puts the policies for both {other.task} and {entry.task} on {name}. "
                        "Replay them apart."
                    )
        if self._count_missing:
            repeats = max(Counter(name for name, _ in placed).values(), default=1)
            for name in select_tasks(benchmark, self._wanted, options):
                for repeat in range(repeats):
                    placed.setdefault((name, repeat), Entry(name, repeat, None, self._settings[0]))
        return [
            dataclasses.replace(placed[key], task=key[0])
            for key in sorted(placed, key=lambda key: (order[key[0]], key[1]))
        ]

    def _pick(self, entries: Sequence[Entry], pattern: str) -> list[tuple[Entry, str]]:
        names = list(dict.fromkeys(entry.task for entry in entries))
        if not pattern:
            raise Refused("--task is empty. Give a name, a glob or FROM=TO.")
        # A task's own name may hold "=", so a filter is tried first.
        kept = fnmatch.filter(names, pattern) or fnmatch.filter(names, f"{pattern}/*")
        if not kept and "=" in pattern:
            goals, wanted = _rename(names, pattern)
            self._wanted.append(wanted)
            return [(entry, goals[entry.task]) for entry in entries if entry.task in goals]
        self._wanted.append(pattern)
        if kept or self._count_missing:
            return [(entry, entry.task) for entry in entries if entry.task in kept]
        if len(names) == 1:
            return [(entry, pattern) for entry in entries]
        raise Refused(
            f"{unknown('task among these policies', pattern, names)}\n"
            f"To run policies on other tasks, write FROM=TO, as in --task '{names[0]}={pattern}'."
        )


def _rename(names: Sequence[str], pattern: str) -> tuple[dict[str, str], str]:
    """Where each name that matches FROM goes, and TO as a glob. Each `*` of TO takes what one of FROM matched."""
    old, _, new = (part.strip() for part in pattern.partition("="))
    if not old or not new or ("*" in old and old.count("*") != new.count("*")):
        raise Refused(
            f"--task {pattern} must be FROM=TO with as many * on each side, "
            "as in 'libero_object/*=libero_object_swap/*'."
        )
    for suffix in ("", "/*"):
        matcher = re.compile("(.*)".join(map(re.escape, (old + suffix).split("*"))))
        goals = {}
        for name in names:
            if match := matcher.fullmatch(name):
                parts = (new + suffix).split("*", len(match.groups()))
                goals[name] = "".join(a + b for a, b in zip(parts, [*match.groups(), ""], strict=True))
        if goals:
            return goals, new + suffix
    raise unknown("task among these policies", old, names)
