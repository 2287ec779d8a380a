"""The cores and memory that this run may use, which in a container are fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")
# The files of a limit and of its use, and the prefix of the counts that take in the groups below.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def usable_cores() -> int:
    """Those of this process's CPU affinity, or its cgroups' quota, rounded up, if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        files = ["cpu.max"] if _text(group / "cpu.max").strip() else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        quota = [word for name in files for word in _text(group / name).split()]
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def usable_memory() -> int:
    """The bytes that this run can still take, from the machine and within each of its cgroups."""
    room = int(psutil.virtual_memory().available)
    for group in _cgroups("memory"):
        counts = _counts(group / "memory.stat")
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := _number(group / limit_file)) is not None:
                # Cached files count as used, and are given up on demand.
                cached = sum(counts.get(prefix + name, 0) for name in ("active_file", "inactive_file"))
                room = min(room, limit - max(0, (_number(group / usage_file) or 0) - cached))
    return max(0, room)


def oom_kills() -> int:
    """How many processes the kernel has killed for want of memory, on the machine or in any cgroup."""
    return _counts(_PROC / "vmstat").get("oom_kill", 0)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, under version 1 and 2.

    Some may not exist: a container may be told its group's full path, and have that group mounted as the root.
    """
    for line in _text(_PROC / "self" / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = _CGROUPS / controller if controllers else _CGROUPS, Path(path.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _counts(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, _text(path).splitlines())}


def _number(path: Path) -> int | None:
    text = _text(path).strip()
    return int(text) if text.isdigit() else None


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
