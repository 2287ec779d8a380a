"""Whether a command may continue the run that it finds in its output."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dimos_policy.episode.survey import DIGESTS, comparable
from dimos_policy.errors import Refused
from dimos_policy.jobs.ledger import Ledger
from dimos_policy.store.journal import Journal, read_journal
from dimos_policy.store.run_directory import JOURNAL_FILE, RUN_FILE, partial_of, read_run_record

_RESTORE = "Its finished work is kept. Undo the change to resume it, or name another --output."
_RUN_AGAIN = {
    "status": "infrastructure_error",
    "success": False,
    "reward": 0.0,
    "error": "An earlier release scored this episode, and it has yet to be run again.",
}


def check_resumable(
    output: Path, identity: Mapping[str, Any], ledger: Ledger, old_digests: Mapping[str, Mapping[str, str]]
) -> None:
    """Refuses a run of another specification or other code, and leaves it as it is. The `ledger` takes up its files.

    `identity` is what a run's start records. `old_digests` are each surveyed task's.
    """
    folder = output if (output / JOURNAL_FILE).is_file() else partial_of(output)
    if not (folder / JOURNAL_FILE).is_file():
        return
    entries, _ = read_journal(folder / JOURNAL_FILE)
    if (start := entries["run"].get("start")) is None:
        return
    then, now = ({name: each[name] for name in ("kind", "specification")} for each in (start, identity))
    _refuse(
        f"{folder} was started with another specification",
        list(_differences(then, now)),
        "Resume it with the command that started it, or name another --output.",
    )
    then, now = dict(start["fingerprint"]), dict(identity["fingerprint"])
    if not is_of_earlier_release(start):
        changes = ledger.resume(entries) or list(_differences(then, now))
        _refuse(f"{folder} was started with other code or cases", changes, _RESTORE)
        return
    if is_complete(output):
        return
    for task in old_digests.keys() & then.keys() & now.keys():
        if isinstance(then[task], dict):
            then[task], now[task] = comparable(then[task], now[task], old_digests[task])
    _refuse(
        f"{folder} was started by an earlier release of dimos-policy, with other code or cases than today's",
        list(_differences(then, now)),
        "Its score would mix the two, so it is left as it is, with all its finished work. Undo any change of your "
        "own and finish it with the release that started it, or name another --output.",
    )


def is_complete(output: Path) -> bool:
    """Whether it holds a run that was published as completed, to which nothing is ever added."""
    return (output / RUN_FILE).is_file() and read_run_record(output).status == "completed"


def is_of_earlier_release(start: Mapping[str, Any]) -> bool:
    """Whether the run is of format 1.0, which kept no account of the files that it loaded."""
    return DIGESTS not in start


def take_over(journal: Journal, identity: Mapping[str, Any]) -> int:
    """Make an earlier release's run one of today's. Returns how many of its episodes are to be run again.

    Its explorations stand. Its scored episodes came of other code than today's digests name.
    """
    scored = [
        (kind, key, row)
        for kind in ("episode", "execution")
        for key, row in journal.all(kind).items()
        if row["phase"] != "debug"
    ]
    for kind, key, row in scored:
        journal.add(kind, key, row | _RUN_AGAIN)
    for task in journal.all("survey"):
        journal.add("survey", task, None)
    journal.add("run", "start", {**journal.get("run", "start"), **identity})
    return len(scored)


def _refuse(what: str, changes: list[str], way_out: str) -> None:
    if changes:
        raise Refused("\n  ".join([f"{what}:", *changes[:10]]) + f"\n{way_out}")


def _differences(then: Any, today: Any, path: str = "") -> Iterator[str]:
    """A key that is absent equals one that is None, as a setting that a later release adds is by default."""
    if isinstance(then, dict) and isinstance(today, dict):
        for key in {**then, **today}:
            yield from _differences(then.get(key), today.get(key), f"{path}.{key}" if path else key)
    elif then != today:
        yield f"{path.removeprefix('specification.')} was {then!r:.80}, and is now {today!r:.80}"
