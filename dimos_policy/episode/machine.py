"""Whether this machine can give agent-written code all that our limits allow it.

It is asked before that code starts. Afterwards a shortage could be the code's own doing, and earn it a retry.
"""

import math
import os
import resource
import sys
import tempfile
from pathlib import Path

from dimos_policy.episode import rules
from dimos_policy.errors import Refused, ResourceShortage
from dimos_runtime.guest.confinement import MAX_MEMORY_BYTES, MAX_OPEN_FILES

_ROOM_BYTES = rules.MAX_SCRATCH_BYTES + 2 * rules.MAX_OUTPUT_BYTES
"""A scratch folder, the output, and as much again for a recording."""
_CPU_MARGIN_S = 5


def machine_problem(timeout_s: float = rules.DEFAULT_TIMEOUT_S, folder: Path | None = None) -> str | None:
    """What it lacks, and the fix. `folder` is where the scratch folder will be, if not in `TMPDIR`."""
    return _limit_problem(timeout_s) or _room_problem(folder, _ROOM_BYTES, 2 * rules.MAX_SCRATCH_ENTRIES)


def refuse_unfit_machine(timeout_s: float) -> None:
    """Before a run."""
    if problem := machine_problem(timeout_s):
        raise Refused(problem)


def check_machine(timeout_s: float = rules.DEFAULT_TIMEOUT_S, folder: Path | None = None) -> None:
    """Within a run, on the machine that is about to start the code."""
    if problem := machine_problem(timeout_s, folder):
        raise ResourceShortage(problem)


def check_room(folder: Path, held: int = 0) -> None:
    """After the code has run: is there still room for its scratch folder, of which it holds `held` bytes?"""
    if problem := _room_problem(folder, rules.MAX_SCRATCH_BYTES - held, 1):
        raise ResourceShortage(problem)


def _limit_problem(timeout_s: float) -> str | None:
    """A limit that is only soft is raised to what is needed, which the processes that we start inherit."""
    cpu_seconds = math.ceil(rules.skill_cpu_s(timeout_s)) + _CPU_MARGIN_S
    limits = [
        (resource.RLIMIT_NOFILE, MAX_OPEN_FILES, "open files", "-n", 1, ""),
        (resource.RLIMIT_CPU, cpu_seconds, "CPU time", "-t", 1, " s"),
        (resource.RLIMIT_FSIZE, rules.MAX_RECORDED_BYTES, "a file's size", "-f", 1 << 20, " MiB"),
    ]
    if sys.platform == "linux":
        limits += [
            (resource.RLIMIT_AS, MAX_MEMORY_BYTES, "virtual memory", "-v", 1 << 20, " MiB"),
            (resource.RLIMIT_DATA, MAX_MEMORY_BYTES, "data", "-d", 1 << 20, " MiB"),
        ]
    for kind, needed, name, flag, scale, unit in limits:
        soft, hard = resource.getrlimit(kind)
        if hard != resource.RLIM_INFINITY and hard < needed:
            return (
                f"The limit on {name} (ulimit {flag}) is {hard // scale:,}{unit}, and an episode is allowed "
                f"{needed // scale:,}{unit}. Start from a shell, container or job with a higher limit."
            )
        if soft != resource.RLIM_INFINITY and soft < needed:
            resource.setrlimit(kind, (needed, hard))
    return None


def _room_problem(folder: Path | None, size: int, files: int) -> str | None:
    disk = os.statvfs(folder or tempfile.gettempdir())
    if (free := disk.f_bavail * disk.f_frsize) < size:
        lack = f"has {free >> 20} MiB free, and a policy needs {_ROOM_BYTES >> 20} MiB"
    elif disk.f_files and disk.f_favail < files:  # Some file systems do not count files.
        lack = f"has room for only {disk.f_favail:,} more files"
    else:
        return None
    return f"The disk that holds temporary files {lack}. Make room there, or set TMPDIR to another disk."
