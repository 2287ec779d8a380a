"""The owner's side of a warm template, and of the processes forked from it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import psutil

import dimos_runtime
from dimos_policy.errors import InfrastructureError
from dimos_policy.jobs.loaded import FileLog, Watched
from dimos_runtime.process.lifetime import kill_group, start_detached
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.errors import Closed, Malformed

WARM_TIMEOUT_S = 600.0
_REQUEST_TIMEOUT_S = 60.0
_RUNTIME = Path(dimos_runtime.__file__).parent


@dataclass(frozen=True)
class Recipe:
    """All that decides what a template holds. Equal recipes share one."""

    name: str
    """For messages, as in "the world's template"."""
    role: str
    settings: Mapping[str, Any]
    environment: Mapping[str, str] = field(compare=False)
    python: str = sys.executable
    packages: Mapping[str, str] = field(default_factory=dict)
    """Top-level modules to supply besides `dimos_runtime`, by location."""
    path: Sequence[str] = ()
    """Added to the end of its import path."""
    watched: Watched | None = None
    """With this, the files that it and its forks load are noted."""


class WarmingFailed(Exception):
    """The role raised while it was being built, so it would do the same again."""

    def __init__(self, kinds: Sequence[str], message: str, log: str) -> None:
        super().__init__(message)
        self.kinds = kinds
        self.log = log


def read_output(file: IO[bytes], most: int = 64 << 10) -> str:
    """What a process printed: its start and its end, if there is more than `most`."""
    size = os.fstat(file.fileno()).st_size
    if size <= most:
        return os.pread(file.fileno(), size, 0).decode("utf-8", "replace")
    head, tail = (os.pread(file.fileno(), most // 2, start) for start in (0, size - most // 2))
    return (head + f"\n[{size - most:,} bytes left out]\n".encode() + tail).decode("utf-8", "replace")


class Template:
    """Starts warming at once; `description` waits for it. Executed afresh, so it holds none of our memory."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._lock = threading.RLock()
        self._ready: list[Any] | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        packages = json.dumps({"dimos_runtime": str(_RUNTIME), **recipe.packages})
        self.files = FileLog(recipe.watched) if recipe.watched else None
        log = [self.files.file.fileno()] if self.files else []
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            arguments = [_RUNTIME / "process" / "boot.py", theirs.fileno(), packages, *log]
            command = [recipe.python, "-u", *map(str, arguments)]
            passed, variables = [theirs.fileno(), *log], dict(recipe.environment)
            self._process = start_detached(command, self._output, pass_fds=passed, env=variables)
        request = {name: getattr(recipe, name) for name in ("role", "settings", "path")}
        with contextlib.suppress(Closed):  # It is reported, with the log, by `description`.
            self._channel.send(request, _REQUEST_TIMEOUT_S)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def description(self) -> Any:
        """Raises `WarmingFailed` or `InfrastructureError`."""
        with self._lock:
            if self._ready is None:
                try:
                    self._ready = self._channel.receive(WARM_TIMEOUT_S)
                except (Closed, Malformed, TimeoutError) as error:
                    raise self._lost(f"did not start ({error})") from None
                if self.files and self._ready[0] == "ready":
                    self.files.note_built(**self._ready[2])
            if self._ready[0] == "failed":
                raise WarmingFailed(self._ready[1], self._ready[2], read_output(self._output))
            return self._ready[1]

    @property
    def digest(self) -> str | None:
        """Of the files that it was built from, if they were watched. Raises as `description` does."""
        _ = self.description
        return self.files.build.digest if self.files and self.files.build else None

    @property
    def resident_bytes(self) -> int:
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def fork(self, arguments: Mapping[str, Any], descriptors: Sequence[int] = ()) -> "Child":
        try:
            _ = self.description
        except WarmingFailed as error:
            raise InfrastructureError(f"The {self.recipe.name} could not be built.", error.log) from None
        output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            pid = self.request("fork", arguments, [output.fileno(), *descriptors])
        except BaseException:
            output.close()
            raise
        return Child(self, pid, output)

    @contextlib.contextmanager
    def connected_fork(
        self, arguments: Mapping[str, Any], descriptors: Sequence[int] = ()
    ) -> Iterator[tuple["Child", socket.socket]]:
        """A fork, and a socket to it, whose other end follows its `descriptors`. Both end with the block."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                child = self.fork(arguments, [*descriptors, theirs.fileno()])
            with contextlib.closing(child):
                yield child, ours

    def request(self, verb: str, argument: Any, descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            try:
                socket.send_fds(self._channel.socket, [b"."], descriptors)
                self._channel.send([verb, argument], _REQUEST_TIMEOUT_S)
                return self._channel.receive(_REQUEST_TIMEOUT_S)
            except (Closed, Malformed, OSError):
                raise self._lost("died") from None

    def close(self) -> None:
        """Ends it and its children. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(1.0)
        except subprocess.TimeoutExpired:
            self._kill()
        self._channel.close()
        self._output.close()
        if self.files:
            self.files.file.close()

    def _kill(self) -> None:
        if self.alive:
            kill_group(self._process.pid)
            self._process.wait()

    def _lost(self, what: str) -> InfrastructureError:
        self._kill()
        log = "" if self._output.closed else read_output(self._output)
        return InfrastructureError(f"The {self.recipe.name}'s template {what}.", log)


class Child:
    """A forked process, which leads its own process group. `output` holds what it prints."""

    def __init__(self, template: Template, pid: int, output: IO[bytes]) -> None:
        self.pid = pid
        self.output = output
        self._template = template
        self._exit: tuple[int, float] | None = None
        self._stopped = False

    def cpu_seconds(self) -> float | None:
        """None once it has exited. A socket cannot tell that, since another process may hold it open."""
        if self._stopped:
            return None
        try:
            process = psutil.Process(self.pid)
            with process.oneshot():
                ended = process.status() == psutil.STATUS_ZOMBIE
                return None if ended else float(sum(process.cpu_times()[:4]))
        except psutil.Error:
            return None

    @property
    def alive(self) -> bool:
        return self.cpu_seconds() is not None

    def stop(self) -> tuple[int, float]:
        """Kill its group, and return its exit code (minus a signal's number) and its CPU seconds."""
        if self._exit is None:
            self._stopped = True
            try:
                code, cpu_seconds = self._template.request("reap", self.pid)
            except InfrastructureError:
                kill_group(self.pid)
                raise
            self._exit = (code, cpu_seconds)
        return self._exit

    def close(self) -> None:
        if not self._stopped:
            with contextlib.suppress(InfrastructureError):
                self.stop()
        self.output.close()
