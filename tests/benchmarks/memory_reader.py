"""Our Memory2 reader against DimOS's, on a file that DimOS writes. Needs `dimos-policy setup dimos`.

    unshare -rn python tests/benchmarks/memory_reader.py

Times are CPU seconds, the best of three. Each reader runs in its own process. Ours runs twice: in DimOS's
Python, for the same interpreter and SQLite, and in this one. Exits 1 if the readers' answers differ.
"""

import argparse
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

START = 1_700_000_000.0
RUNTIME = Path(__file__).resolve().parents[2] / "runtime"

QUERIES = {
    "times of all rows": lambda m: sum(o.ts - START for o in m.streams.odom),
    "decode all (lcm)": lambda m: sum(o.data.x for o in m.streams.odom),
    "decode all (pickle)": lambda m: sum(o.data["step"] for o in m.streams.notes),
    "tags of all rows": lambda m: sum(o.tags["lap"] for o in m.streams.odom),
    "all, newest first": lambda m: sum(o.id for o in m.streams.odom.order_by("ts", desc=True)),
    "one time window": lambda m: sum(o.data.x for o in m.streams.odom.time_range(START + 500, START + 600)),
    "one tag value": lambda m: sum(o.data.x for o in m.streams.odom.tags(lap=7)),
    "near a point": lambda m: sum(o.data.x for o in m.streams.odom.near((50, 5, 0), 4)),
    "last": lambda m: m.streams.odom.last().data.x,
    "count after": lambda m: m.streams.odom.after(START + 500).count(),
}


def write(path, rows):
    from dimos.memory.store.sqlite import SqliteStore
    from dimos.msgs.geometry_msgs.PoseStamped import PoseStamped

    with SqliteStore(path=path) as store:
        odom, notes = store.stream("odom", PoseStamped), store.stream("notes", dict)
        for i in range(int(rows)):
            ts, place = START + i / 20, (i % 1000 / 10, i // 1000 / 10, 0.0)
            pose = PoseStamped(ts=ts, frame_id="map", position=place)
            odom.append(pose, ts=ts, pose=place, tags={"lap": i // 1000, "source": "wheels"})
            if i % 10 == 0:
                notes.append({"step": i, "state": "walking", "goal": list(place)}, ts=ts)


def open_with(reader, path):
    if reader == "dimos":
        from dimos.memory.store.sqlite import SqliteStore

        return SqliteStore(path=path, must_exist=True)
    from dimos_runtime.memory.reader import open_memory

    return open_memory(path)


def measure(reader, path):
    results = {}
    with open_with(reader, path) as memory:
        for name, query in QUERIES.items():
            seconds = []
            for _ in range(3):
                start = time.process_time()
                answer = query(memory)
                seconds.append(time.process_time() - start)
            results[name] = [min(seconds), answer]
    return results


def peak_megabytes(path):
    with open_with("ours", path) as memory:
        for query in QUERIES.values():
            query(memory)
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def quadruple(path, rows):
    """Repeats the rows of `odom` in SQL, since DimOS takes a while to write them."""
    with closing(sqlite3.connect(path)) as connection, connection:
        for shift in (int(rows), 2 * int(rows)):
            for table in ("odom", "odom_blob", "odom_rtree"):
                _, *columns = (info[1] for info in connection.execute(f"PRAGMA table_info({table})"))
                connection.execute(
                    f"INSERT INTO {table} SELECT id + {shift}, {', '.join(columns)} FROM {table}"
                )


def run(python, step, *arguments):
    command = [python, __file__, "--step", step.__name__, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(RUNTIME), "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def compare(rows):
    from dimos_policy.cache import environment_python

    dimos = environment_python("dimos")
    with tempfile.TemporaryDirectory() as folder:
        path, large = Path(folder, "memory.db"), Path(folder, "large.db")
        run(dimos, write, path, rows)
        theirs, ours = run(dimos, measure, "dimos", path), run(dimos, measure, "ours", path)
        here = run(sys.executable, measure, "ours", path)
        run(dimos, quadruple, shutil.copy(path, large), rows)
        peaks = [run(sys.executable, peak_megabytes, each) for each in (path, large)]
    print(f"{rows:,} rows. This Python has SQLite {sqlite3.sqlite_version}.")
    print(f"{'query':22}{'DimOS ms':>10}{'ours ms':>10}{'speed-up':>10}{'here ms':>10}{'speed-up':>10}")
    for name, (base, _) in theirs.items():
        cells = (f"{1e3 * each[name][0]:10.1f}{base / each[name][0]:9.1f}x" for each in (ours, here))
        print(f"{name:22}{1e3 * base:10.1f}{''.join(cells)}")
    print(f"Our peak memory: {peaks[0]:.0f} MB for {rows:,} rows, {peaks[1]:.0f} MB for {4 * rows:,}.")
    # Python 3.12 sums floats more exactly than 3.11.
    if differing := [n for n in QUERIES if any(abs(r[n][1] - theirs[n][1]) > 1e-3 for r in (ours, here))]:
        sys.exit(f"The readers' answers differ: {', '.join(differing)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        steps = {step.__name__: step for step in (write, measure, peak_megabytes, quadruple)}
        print(json.dumps(steps[options.step[0]](*options.step[1:])))
    else:
        compare(options.rows)
