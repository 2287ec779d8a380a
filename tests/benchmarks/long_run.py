"""Whether a long run slows down or grows: the pace, memory and descriptors of each tenth of one `replay`.

python -m tests.benchmarks.long_run [EPISODES]
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.command import GOOD_POLICY, finish, freeze, record, start


def lasting(process):
    """The command, its workers and their templates: all but the processes of single episodes."""
    command = psutil.Process(process.pid)
    workers = command.children()
    return [command, *workers, *(template for worker in workers for template in worker.children())]


def main(episodes):
    tenth = episodes // 10
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seeds = f"2000-{1999 + episodes}"
        process = start(
            "replay", freeze(folder, GOOD_POLICY), "--seeds", seeds, "--output", folder / "run", "--quiet"
        )
        while not (folder / "run.partial/journal.jsonl").exists():
            time.sleep(0.05)
        done, marks, samples = 0, [time.monotonic()], [[] for _ in range(10)]
        with (folder / "run.partial/journal.jsonl").open() as journal:
            while done < episodes and process.poll() is None:
                time.sleep(0.05)
                done += journal.read().count('"kind":"episode"')
                marks += [time.monotonic()] * (done // tenth + 1 - len(marks))
                if done < episodes and int(time.monotonic() * 20) % 10 == 0:
                    with contextlib.suppress(psutil.Error):
                        group = lasting(process)
                        sizes = (
                            sum(each.memory_info().rss for each in group),
                            sum(each.num_fds() for each in group),
                        )
                        samples[done // tenth].append(sizes)
        finish(process)
        assert record(folder / "run")["score"]["successes"] == episodes
    print(f"{'episodes':>14}{'seconds':>10}{'MiB':>8}{'descriptors':>13}")
    for index, taken in enumerate(samples):
        memory, descriptors = map(statistics.median, zip(*taken, strict=True)) if taken else (0, 0)
        span = f"{index * tenth}-{(index + 1) * tenth}"
        print(f"{span:>14}{marks[index + 1] - marks[index]:>10.1f}{memory / 2**20:>8.0f}{descriptors:>13.0f}")
    print(
        f"The last tenth took {(marks[10] - marks[9]) / (marks[2] - marks[1]):.2f} times the second (target: 1.2)."
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
