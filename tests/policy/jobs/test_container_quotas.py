"""The default number of workers heeds a cgroup. The cgroup trees here are folders of plain files."""

import json
import os
import subprocess
import sys

import pytest

from dimos_policy.jobs import resources
from dimos_policy.jobs.pool import Pool
from tests.support.command import REACH, cells

MIB = 1 << 20
V2 = "0::/pods/ours\n"
V1 = "4:memory:/pods/ours\n3:cpuset:/\n2:cpu,cpuacct:/pods/ours\n1:name=systemd:/\n0::/\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a machine of 64 cores."""

    def enter(membership, files):
        for name, text in {"proc/self/cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".strip() + "\n")

    monkeypatch.setattr(resources, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    return enter


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "workers"),
    [
        (V2, {"pods/ours/cpu.max": "max 100000"}, 64),
        (V2, {"pods/ours/cpu.max": "300000 100000"}, 3),
        (V2, {"pods/ours/cpu.max": "20000 100000"}, 1),
        (V2, {"pods/ours/cpu.max": "12800000 100000"}, 64),
        (V2, {"pods/ours/cpu.max": "800000 100000", "pods/cpu.max": "125000 50000"}, 3),
        (V2, {"pods/theirs/cpu.max": "100000 100000"}, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        (V1, v1_quota("cpu/pods/ours", -1), 64),
        (V1, v1_quota("cpu/pods/ours", 400_000), 4),
        (V1, v1_quota("cpu", 500_000), 5),
    ],
)
def test_workers_keep_to_the_cpu_quota(membership, files, workers, container):
    container(membership, files)
    assert Pool(None).size == workers


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (V2, {"pods/ours/memory.max": 600 * MIB, "pods/ours/memory.current": 100 * MIB}),
        (V2, {"pods/ours/memory.max": "max", "pods/ours/memory.high": 500 * MIB}),
        (
            V2,
            {
                "pods/ours/memory.max": 800 * MIB,
                "pods/memory.max": 900 * MIB,
                "pods/memory.current": 700 * MIB,
                "pods/memory.stat": f"anon {400 * MIB}\nactive_file {100 * MIB}\ninactive_file {200 * MIB}",
            },
        ),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": 9223372036854771712,
                "memory/pods/ours/memory.limit_in_bytes": 600 * MIB,
                "memory/pods/ours/memory.usage_in_bytes": 300 * MIB,
                "memory/pods/ours/memory.stat": f"inactive_file 0\ntotal_inactive_file {200 * MIB}",
            },
        ),
    ],
)
def test_workers_keep_to_the_memory_that_is_left_unless_their_number_was_chosen(membership, files, container):
    container(membership, files)
    assert resources.usable_memory() == 500 * MIB
    default, chosen = Pool(None), Pool(None, 16)
    default.fit(100 * MIB)
    chosen.fit(100 * MIB)
    assert (default.size, chosen.size) == (4, 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    "quota",
    [
        "echo 100000 100000 > cpu.max; echo 100000 | tee cpu/cpu.cfs_quota_us > cpu/cpu.cfs_period_us",
        "echo 50000000 | tee memory.max > memory/memory.limit_in_bytes",
    ],
    ids=["cpu", "memory"],
)
def test_command_plans_one_worker_in_a_small_container(quota, tmp_path):
    script = f'mount -t tmpfs tmpfs /sys/fs/cgroup; (cd /sys/fs/cgroup; mkdir cpu memory; {quota}); exec "$@"'
    plan = ["eval", "run", REACH, "--task", "near", "--output", "run", "--dry-run", *cells(tmp_path, "pass")]
    printed = subprocess.check_output(
        ["unshare", "-Urm", "sh", "-ec", script, "sh", sys.executable, "-m", "dimos_policy", *plan],
        cwd=tmp_path,
    )
    assert json.loads(printed)["workers"] == 1
