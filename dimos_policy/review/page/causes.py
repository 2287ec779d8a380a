"""Why an episode failed, in words that many failures share."""

import re
from collections.abc import Sequence
from typing import Any

from dimos_policy.errors import Refused
from dimos_policy.review.run import Run, read_log
from dimos_policy.store.records import EpisodeRow

SOLVED_CAUSE = "The goal was met at the start"

_NUMBER = re.compile(r"(?<![\w.])-?(?:0x[0-9a-f]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Exit|Interrupt|Iteration)\b.*", re.MULTILINE)


def episode_log(run: Run, row: EpisodeRow) -> list[dict[str, Any]]:
    """A log that cannot be read says so, as its one record."""
    if row.actions_sha256 is None:
        return []
    try:
        return read_log(run, row)
    except Refused as refusal:
        return [{"tick": 0, "module": "report", "event": str(refusal).replace(f"{run.path}/", "")}]


def call_failed(call: dict[str, Any]) -> bool:
    result = call.get("result")
    return bool(call.get("error")) or (isinstance(result, dict) and result.get("reached") is False)


def cause(run: Run, row: EpisodeRow, log: Sequence[dict[str, Any]]) -> str | None:
    """None for a success."""
    if row.success:
        return None
    if row.solved_at_start:
        return SOLVED_CAUSE
    if row.status == "timed_out":
        return "The policy timed out"
    if row.status != "completed":
        whose = "Infrastructure: " if row.status == "infrastructure_error" else ""
        return whose + error_line(row.error or row.status)
    horizon = run.record.protocol.horizons.get(row.task) if run.record.protocol else None
    ending = "The horizon was reached" if row.steps == horizon else "The policy returned without success"
    failed = next((each["call"] for each in log if "call" in each and call_failed(each["call"])), None)
    if failed is None:
        return ending
    how = "raised an error" if failed.get("error") else "fell short"
    return f"{ending}, after {failed.get('skill')} {how}"


def error_line(error: str) -> str:
    """The line of a traceback that names the exception, without its numbers."""
    lines = _EXCEPTION.findall(error) or error.strip().splitlines() or [error]
    return _NUMBER.sub("N", lines[-1][:160])
