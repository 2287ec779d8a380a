"""All that a report shows, as JSON. Budgets keep the page small however large the run is."""

import base64
import difflib
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from PIL import Image

from dimos_policy.errors import Refused
from dimos_policy.evaluations.policies.scoring import first_seeds, scored_rows
from dimos_policy.review.export import FORMATS, export_table, summary_items
from dimos_policy.review.page.causes import SOLVED_CAUSE, call_failed, cause, episode_log, error_line
from dimos_policy.review.run import Run, inside, suite_summary
from dimos_policy.review.wording import agent_name, marks, percent, suite_uncertainty, uncertainty_lines
from dimos_policy.store.artifact import load_artifact
from dimos_policy.store.records import task_folder
from dimos_policy.store.specification import Specification
from dimos_policy.text import read_json

_LOG_BYTES = 4 << 20
_TIMELINE_BYTES = 5 << 20
_MAX_LOG_LINES = 200
_MAX_LINE = 400
_WHICH = {"task", "repeat", "seed", "trial", "seen"}
_SHOWN = _WHICH | {"status", "success", "reward", "steps", "solved_at_start", "missed_ticks"}
"""Of an episode's row: which it is, and how it ended."""
_MAX_TRAJECTORY_BYTES = 256 << 20
_MAX_TEXT, _MIN_TEXT = 8000, 200
_MAX_DIFF_LINES = 3000
_THUMBNAIL = (640, 400)
_PICTURE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_TRIAL = re.compile(r"^Trial (\d{1,3}) of \d+ (?:succeeded|failed)", re.MULTILINE)


def contents(run: Run, videos: Mapping[str, Any], problems: Sequence[str]) -> dict[str, Any]:
    """`videos` are by the episode's folder."""
    record = run.record
    return {
        "schema_version": "1.0",
        "title": _title(run),
        "kind": record.kind,
        "agent": agent_name(record.agent),
        "started": record.started_at,
        "marks": [asdict(mark) for mark in marks(record)],
        "notices": [*(f"Drift: {line}" for line in record.drift), *run.notes, *problems],
        "figures": list(_figures(run)),
        "intervals": _intervals(run),
        "score": run.score and run.score.model_dump(mode="json"),
        "items": summary_items(run),
        "episodes": _episodes(run, videos),
        "cases": _cases(run),
        "policies": _policies(run),
        "videos": dict(videos),
        "exports": {form: export_table(run, form) for form in FORMATS},
        "record": record.model_dump_json(indent=2, exclude={"score", "explorations", "policies"}),
    }


def _title(run: Run) -> str:
    if run.record.protocol is not None:
        return run.record.protocol.benchmark
    if run.record.kind == "suite":
        return suite_summary(run).suite
    return Specification.model_validate(run.record.specification).evaluation.name


def _figures(run: Run) -> Iterator[tuple[str, str, str]]:
    """A label, a value and a line below it."""
    cost = run.record.cost
    if score := run.score:
        counted = f"{score.successes:,} of {score.episodes:,} episodes"
        yield "Success rate", percent(score.success_rate), counted
        faults = f"{score.policy_errors} policy errors, {score.timeouts} timeouts"
        failures = score.episodes - score.successes
        yield "Failures", f"{failures:,}", f"{faults}, {score.infrastructure_errors} infrastructure"
    elif run.record.kind == "suite":
        suite = suite_summary(run)
        counted = f"{suite.passed:,} of {suite.cases - suite.ungraded:,} cases"
        yield "Pass rate", percent(suite.pass_rate), counted
        faults = f"{suite.invalid} invalid, {suite.grader_errors} grader errors"
        mean = "none" if suite.mean_score is None else f"{suite.mean_score:.2f}"
        yield "Mean score", mean, f"{faults}, {suite.infrastructure_errors} infrastructure"
    if explorations := run.record.explorations:
        turns, trials = sum(each.turns for each in explorations), sum(each.trials for each in explorations)
        yield "Explorations", f"{len(explorations):,}", f"{turns:,} turns, {trials:,} debug trials"
    if run.record.kind == "replay":
        yield "Cost", "$0.00", "a replay calls no model"
    elif "external agent" in run.marks:
        yield "Cost", "unknown", "the agent ran elsewhere"
    else:
        tokens = f"{cost.prompt_tokens:,} tokens in, {cost.completion_tokens:,} out"
        yield "Cost", f"${cost.cost_usd:,.2f}", tokens


def _intervals(run: Run) -> list[str]:
    if run.record.kind == "suite" and (lines := suite_uncertainty(suite_summary(run))):
        return lines
    return uncertainty_lines(run.score) if run.score else []


def _episodes(run: Run, videos: Mapping[str, Any]) -> list[dict[str, Any]]:
    entries, left = {}, _LOG_BYTES
    most = max(300, min(8000, _LOG_BYTES // (1 + sum(bool(row.error) for row in run.episodes))))
    first = first_seeds(scored_rows(run.episodes))
    # When not every log fits, those of episodes with a video are kept, and then those of failures.
    for row in sorted(run.episodes, key=lambda row: (row.folder not in videos, row.success)):
        wanted = left > 0 or row.folder in videos
        log = episode_log(run, row) if wanted or not row.success else []
        entry = row.model_dump(mode="json", include=_SHOWN, exclude_defaults=True) | {"folder": row.folder}
        if row.phase != "debug" and first[row.task, row.seed] != row.seed:
            entry["repeats"] = first[row.task, row.seed]
        if not row.success:
            entry |= {"cause": cause(run, row, log), "error": row.error and clip(row.error, most)}
        if wanted:
            entry["log"] = _log_lines(log)
            left -= len(json.dumps(entry["log"]))
        entries[row.folder] = entry
    return [entries[row.folder] for row in run.episodes]


def _log_lines(log: Sequence[dict[str, Any]]) -> list[list[Any]]:
    """Each is its first and last tick, its module, its text and whether it is a call that failed."""
    lines = []
    for each in log:
        call, tick = each.get("call", {}), each.get("tick", 0)
        text = clip(each["event"], _MAX_LINE)
        lines.append([call.get("start_tick", tick), tick, each.get("module"), text, int(call_failed(call))])
    if (extra := len(lines) - _MAX_LOG_LINES) > 0:
        first = _MAX_LOG_LINES // 2
        gap = [lines[first][0], lines[first + extra - 1][1], "report", f"{extra:,} lines are left out.", 0]
        lines[first : first + extra] = [gap]
    return lines


def _policies(run: Run) -> list[dict[str, Any]]:
    explorations = {(each.task, each.repeat): each for each in run.record.explorations}
    keys = dict.fromkeys([*((each.task, each.repeat) for each in run.record.policies), *explorations])
    budget, entries = _TIMELINE_BYTES // max(1, len(keys)), []
    for task, repeat in keys:
        try:
            source = run.source(task, repeat)
        except Refused as refusal:
            source = "# " + str(refusal).replace(f"{run.path}/", "")
        entry: dict[str, Any] = {"task": task, "repeat": repeat, "source": source and clip(source, budget)}
        if exploration := explorations.get((task, repeat)):
            timeline = Timeline(run, task_folder(task, repeat), budget)
            entry |= {
                "exploration": exploration.model_dump(mode="json", exclude={"answer"}),
                "steps": timeline.steps(),
                "submissions": [timeline.submission(number + 1) for number in range(exploration.trials)],
            }
        entries.append(entry)
    return entries


def _cases(run: Run) -> list[dict[str, Any]]:
    budget, entries = _TIMELINE_BYTES // max(1, len(run.cases)), []
    for row in run.cases:
        causes = {"graded": "Scored below the threshold", "invalid": "The grader could not read the answer"}
        why = (
            causes.get(row.status)
            or f"{row.status.replace('_', ' ').capitalize()}: {error_line(row.error or '')}"
        )
        if row.status in causes and row.stop_reason != "answer":
            why = f"The agent was stopped: {row.stop_reason}"
        if row.solved_at_start:
            why = SOLVED_CAUSE
        texts = {
            name: clip(getattr(row, name) or "", max(400, budget // 4))
            for name in ("instruction", "answer", "error")
        }
        steps = Timeline(run, row.folder, budget).steps()
        own = {"cause": why if row.passed is False else None, "steps": steps}
        entries.append(row.model_dump(mode="json") | texts | own)
    return entries


def clip(text: object, most: int) -> str:
    """Both ends are kept, since an error is named at the end."""
    whole = str(text)
    if len(whole) <= most:
        return whole
    return f"{whole[: most // 2]} [... {len(whole) - most:,} characters left out ...] {whole[-(most // 2) :]}"


class Timeline:
    """Of the trajectory in `folder`, in about `budget` bytes of text and as many of pictures."""

    def __init__(self, run: Run, folder: str, budget: int) -> None:
        self._run, self._folder, self._budget = run, folder, budget
        self._picture_bytes, self._most = 0, _MAX_TEXT

    def steps(self) -> list[dict[str, Any]]:
        try:
            path = inside(self._run, f"{self._folder}/trajectory.json")
            if not path.exists():
                return []
            steps = read_json(path, what="trajectory", max_bytes=_MAX_TRAJECTORY_BYTES)["steps"]
            self._most = min(_MAX_TEXT, max(_MIN_TEXT, self._budget // (3 * len(steps) + 1)))
            return [self._step(step) for step in steps]
        except (Refused, KeyError, TypeError, ValueError, AttributeError):
            damaged = {"text": f"{self._folder}/trajectory.json is damaged."}
            return [{"source": "report", "parts": [damaged], "calls": []}]

    def submission(self, number: int) -> dict[str, Any]:
        """The first is given whole, and each other as a diff from the one before."""
        try:
            sources = [
                load_artifact(inside(self._run, f"{self._folder}/submissions/{each}")).source
                for each in range(max(1, number - 1), number + 1)
            ]
        except Refused as refusal:
            return {"source": str(refusal).replace(f"{self._run.path}/", "")}
        if number == 1:
            return {"source": clip(sources[0], self._budget // 4)}
        # difflib's time grows with the square of the length, and data literals can be long.
        before, after = (source.splitlines() for source in sources)
        lines = list(difflib.unified_diff(before[:_MAX_DIFF_LINES], after[:_MAX_DIFF_LINES], lineterm=""))[2:]
        if before[_MAX_DIFF_LINES:] != after[_MAX_DIFF_LINES:]:
            lines.append(f"@@ Changes after line {_MAX_DIFF_LINES} are left out. @@")
        return {"diff": clip("\n".join(lines), self._budget // 4)}

    def _step(self, step: dict[str, Any]) -> dict[str, Any]:
        observed = step.get("observation", {}).get("results", ())
        results = {each.get("source_call_id"): each for each in observed}
        return {
            "source": step["source"],
            "parts": self._parts(step.get("message", "")),
            "reasoning": clip(step.get("reasoning_content", ""), self._most),
            "cost": float(step.get("metrics", {}).get("cost_usd") or 0),
            "calls": [
                self._call(each, results.get(each["tool_call_id"], {})) for each in step.get("tool_calls", ())
            ],
        }

    def _call(self, call: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
        arguments, content = call["arguments"], result.get("content", "")
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        return {
            "name": call["function_name"],
            "code": clip(arguments.get("code") or json.dumps(arguments), self._most),
            "parts": self._parts(content),
            "error": bool(result.get("extra", {}).get("is_error")),
            # Only where to draw a trial. Its outcome comes from the run's rows, which an agent cannot write.
            "trials": [int(number) for number in _TRIAL.findall(text)[:100]],
        }

    def _parts(self, content: Any) -> list[dict[str, str]]:
        parts: list[dict[str, Any]] = [{"text": content}] if isinstance(content, str) else content
        return [
            self._picture(part["source"]["path"])
            if "source" in part
            else {"text": clip(part["text"], self._most)}
            for part in parts
            if "source" in part or part["text"]
        ]

    def _picture(self, name: str) -> dict[str, str]:
        """Encoded anew, so that the browser is never handed bytes that an agent chose."""
        left_out = {"text": f"[A picture: {self._folder}/{name}]"}
        if self._picture_bytes >= self._budget:
            return left_out
        buffer = io.BytesIO()
        try:
            with Image.open(inside(self._run, f"{self._folder}/{name}"), formats=_PICTURE_FORMATS) as picture:
                if picture.width * picture.height > 25_000_000:
                    return left_out
                picture.thumbnail(_THUMBNAIL)
                picture.convert("RGB").save(buffer, "JPEG", quality=75)
        except (Refused, OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return left_out
        self._picture_bytes += buffer.tell()
        return {"image": base64.b64encode(buffer.getvalue()).decode()}
