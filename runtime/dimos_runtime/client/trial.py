"""A finished debug trial, as an agent reads it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dimos_runtime.memory.frames import read_frames
from dimos_runtime.memory.reader import Memory, open_memory
from dimos_runtime.wire.frame import Frame

Status = Literal["completed", "policy_error", "timed_out", "infrastructure_error"]

LOG_FILE = "log.jsonl"
MEMORY_FILE = "memory.db"
SNAPSHOTS_FILE = "snapshots.db"


@dataclass(frozen=True)
class TrialOutcome:
    success: bool
    reward: float | None
    status: Status
    error: str | None
    duration_seconds: float


class Logs(tuple[dict[str, Any], ...]):
    """Records with `tick`, `module` and `event`, which print one to a line."""

    def __repr__(self) -> str:
        return "\n".join(
            f"[{each.get('tick', '-'):>4}] {each.get('module')}: {each.get('event')}" for each in self
        )


@dataclass(frozen=True)
class TrialRun:
    """All of its processes have ended. `artifacts` is the folder of its files."""

    run_id: str
    outcome: TrialOutcome
    artifacts: Path
    log_path: Path
    memory_path: Path

    def read_logs(self, module: str | None = None, tail: int | None = None) -> Logs:
        """The policy's prints (module "policy"), each skill call ("skills") and how it ended ("episode")."""
        if tail is not None and tail < 0:
            raise ValueError(f"tail is a number of records, so it cannot be {tail}.")
        with self.log_path.open(encoding="utf-8") as file:
            records = [json.loads(line) for line in file if line.strip()]
        records = [
            each for each in records if "schema_version" not in each and module in (None, each.get("module"))
        ]
        return Logs(records if tail is None else records[max(0, len(records) - tail) :])

    def open_memory(self) -> Memory:
        """The trial's Memory2 recording, read-only."""
        return open_memory(self.memory_path)

    def frames(self, camera: str) -> list[Frame]:
        """What the policy and its skills captured from a camera, in order, exactly as they saw it."""
        return [frame for _, frame in _frames(self.memory_path, camera)]

    def snapshots(self, camera: str) -> dict[int, Frame]:
        """The scene by tick: at the start, after skill calls and at the end, whether or not the policy looked."""
        return dict(_frames(self.artifacts / SNAPSHOTS_FILE, camera))

    def __repr__(self) -> str:
        outcome = self.outcome
        head = f"TrialRun {self.run_id}: {'SUCCESS' if outcome.success else 'FAILED'} ({outcome.status})"
        ending = self.read_logs("episode", tail=1) if self.log_path.is_file() else ()
        return "\n".join(
            [head, *(each["event"] for each in ending), *([outcome.error] if outcome.error else [])]
        )


def _frames(path: Path, camera: str) -> Iterator[tuple[int, Frame]]:
    if path.is_file():
        with open_memory(path) as memory:
            for tags, frame in read_frames(memory, camera):
                yield tags["tick"], frame
