"""Holding a run to the files that it started with.

Each job's result comes with the files that its templates and their forks have loaded. The result is taken only if
they agree with all that the run has loaded before, on any worker and before any interruption.
"""

import contextlib
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from dimos_policy.jobs.job import CodeChanged, Job, JobResult, Value
from dimos_policy.jobs.loaded import UNKNOWN, Build, Loaded, LoadedFile, digest_file, is_ours, names_written
from dimos_policy.jobs.template_cache import loaded_by_templates
from dimos_policy.jobs.worker import Worker, attempt
from dimos_policy.store.journal import Entries, Journal, Kind
from dimos_runtime.process.watch import MISSING, WRITTEN, Watch

_LOADED = Kind("loaded", tuple[str, dict[str, str]])
"""A world, a blueprint or a grader, and the digest of each file that it has newly loaded."""
_BUILT = Kind("built", Build)

_thread = threading.local()


class Ledger:
    """The digest of each file that a run has loaded, and what each of its templates was built from."""

    def __init__(self) -> None:
        self.failure: CodeChanged | None = None
        """The first change that was found, whoever caught it."""
        self._files: dict[str, dict[str, str]] = {}
        self._builds: dict[str, Build] = {}
        self._latest: dict[str, Loaded] = {}
        self._journal: Journal | None = None
        self._unkept: list[tuple[Kind[Any], str, Any]] = []
        self._lock = threading.Lock()

    def check(self, reports: Iterable[Loaded]) -> None:
        """Raises `CodeChanged`."""
        with self._lock:
            for loaded in reports:
                self._latest[_key(loaded)] = loaded
                if changes := self._changes(loaded):
                    self.failure = self.failure or CodeChanged(self._message(changes))
                    raise self.failure
                self._add(loaded)

    @contextlib.contextmanager
    def holding_templates(self) -> Iterator[None]:
        """Around work with the calling thread's own templates. Raises `CodeChanged` at the end."""
        try:
            yield
        finally:
            self.check(loaded_by_templates())

    def digests(self) -> dict[str, str]:
        """Of each world and blueprint that the run has built."""
        return {key: build.digest for key, build in sorted(self._builds.items())}

    def late_files(self) -> dict[str, str]:
        """The SHA-256 of each of the user's files that no digest covers, since only an episode or a grader read it."""
        with self._lock:
            covered = {name for build in self._builds.values() for name in build.files}
            found = sorted(each for files in self._files.values() for each in files.items())
        return {
            name: digest
            for name, digest in found
            if name not in covered and digest not in (MISSING, WRITTEN) and not is_ours(name)
        }

    def resume(self, entries: Entries) -> list[str]:
        """Take up what a journal's run had loaded. Returns how what has been loaded since differs from that."""
        with self._lock:
            self._files = {}
            for subject, files in entries.all(_LOADED).values():
                self._files.setdefault(subject, {}).update(files)
            self._unkept.clear()
            self._builds = entries.all(_BUILT)
            changes = [change for loaded in self._latest.values() for change in self._changes(loaded)]
            for loaded in self._latest.values():
                self._add(loaded)
        return list(dict.fromkeys(changes))

    @contextlib.contextmanager
    def kept_in(self, journal: Journal) -> Iterator[None]:
        """Meanwhile a file is in the journal before any result that rests on it."""
        with self._lock:
            self._journal = journal
            while self._unkept:
                journal.add(*self._unkept.pop(0))
        try:
            yield
        finally:
            with self._lock:
                self._journal = None

    @contextlib.contextmanager
    def watching(self, subject: str, folders: Sequence[str]) -> Iterator[None]:
        """Holds the files that the calling thread itself loads meanwhile. Raises `CodeChanged` at the end."""
        _install_hook()
        notes: list[tuple[str, str, str]] = []
        _thread.watch = Watch((), folders, lambda *fields: notes.append(fields))
        try:
            yield
        finally:
            _thread.watch = None
            with self._lock:  # A grader may read the log of a world or a blueprint.
                logs = {name for files in self._files.values() for name in files if files[name] == WRITTEN}
            self.check([Loaded(subject, [digest_file(*each) for each in notes if each[0] not in logs])])

    def _changes(self, loaded: Loaded) -> list[str]:
        known = dict(self._files.get(loaded.subject, {}))
        # What a process writes is its own state, as a log or a cache is.
        written = names_written(loaded.files) | {name for name in known if known[name] == WRITTEN}
        changes = [
            _describe(each, known[each.name], loaded.subject)
            for each in loaded.files
            if each.name not in written
            and (known.setdefault(each.name, each.sha256) != each.sha256 or each.sha256 == UNKNOWN)
        ]
        then, now = self._builds.get(_key(loaded)), loaded.build
        if changes or then is None or now is None:
            return list(dict.fromkeys(changes))
        # The names of files outside a plugin's folder change if it is moved, and its digest does not.
        others = set(then.files) ^ set(now.files) if then.digest != now.digest else set()
        changes = [
            f"{name} is {'now' if name in now.files else 'no longer'} loaded by {loaded.subject}"
            for name in sorted(others - written)
        ]
        for name, old in then.versions.items():
            if now.versions.get(name) != old:
                changes.append(f"{name} of {loaded.subject} was {old}, and is now {now.versions.get(name)}")
        return changes

    def _add(self, loaded: Loaded) -> None:
        known = self._files.setdefault(loaded.subject, {})
        new = {each.name: each.sha256 for each in loaded.files if each.name not in known}
        new |= {name: WRITTEN for name in names_written(loaded.files) if known.get(name) != WRITTEN}
        if new:
            self._keep(_LOADED, uuid.uuid4().hex, (loaded.subject, new))
            known |= new
        if loaded.build is not None and _key(loaded) not in self._builds:
            self._keep(_BUILT, _key(loaded), loaded.build)
            self._builds[_key(loaded)] = loaded.build

    def _keep(self, kind: Kind[Any], key: str, data: Any) -> None:
        if self._journal is None:
            self._unkept.append((kind, key, data))
        else:
            self._journal.add(kind, key, data)

    def _message(self, changes: Sequence[str]) -> str:
        found = f"Code changed while it was in use: {'; '.join(changes[:5])}."
        if self._journal is None:
            return f"{found} Run the command again."
        return (
            f"{found} Nothing was scored with the change, and finished work is kept. "
            "Undo it and run the same command with --resume, or name another --output. "
            "A file that is meant to change belongs in a hidden folder, which is not watched."
        )


class HeldWorker:
    """A worker whose results count only if what it loaded for them agrees with the ledger."""

    def __init__(self, worker: Worker, ledger: Ledger) -> None:
        self._worker, self._ledger = worker, ledger

    @property
    def alive(self) -> bool:
        return self._worker.alive

    def run(self, job: Job[Value]) -> JobResult[Value]:
        reporting = Job(job.key, partial(_with_loaded, job), job.affinity, job.retries)
        result, loaded = self._worker.run(reporting).value
        # A failure too may come of a change, as when a file is saved half written.
        self._ledger.check(loaded)
        if isinstance(result, JobResult):
            return result
        raise result

    def close(self) -> None:
        self._worker.close()


def _with_loaded(job: Job[Value]) -> JobResult[tuple[JobResult[Value] | Exception, list[Loaded]]]:
    return JobResult((attempt(job), loaded_by_templates()))


def _key(loaded: Loaded) -> str:
    return f"{loaded.subject} {loaded.variant}".strip()


def _describe(file: LoadedFile, before: str, subject: str) -> str:
    what = "has gone" if file.sha256 == MISSING else "is new" if before == MISSING else "has changed"
    return f"{file.path} {what} (it is loaded by {subject})"


@cache
def _install_hook() -> None:
    """An audit hook stays for the life of the process, so one serves every run."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if watch := getattr(_thread, "watch", None):
            watch.on_event(event, arguments)

    sys.addaudithook(hook)
