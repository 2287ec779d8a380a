"""The host's hold on one sandboxed Jupyter kernel, and what its cells show, cut to what a model can take."""

import base64
import codecs
import contextlib
import io
import os
import re
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import PIL.Image

from dimos_policy.errors import InfrastructureError
from dimos_policy.jobs.template import Template, read_output
from dimos_policy.store.steps import Content, Image
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.clock import awake
from dimos_runtime.wire.errors import Closed, Malformed

_START_TIMEOUT_S = 120.0
_MAX_MESSAGE_BYTES = 48 << 20
_MAX_PIPE_BYTES = 1 << 20
_PORTS = ("shell_port", "iopub_port", "stdin_port", "control_port", "hb_port")
MAX_CHARACTERS = 32_000
MAX_IMAGES = 8
_MAX_IMAGE_BYTES = 4 << 20
_MAX_IMAGE_SIDE = 4096
_FORMATS = {"image/png": "PNG", "image/jpeg": "JPEG"}
_MAX_NAMED = 10
_ROOM_FOR_NOTES = 1000
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Kernel:
    """`link` carries the kernel's own requests to the host. All of its files are in a new part of `folder`."""

    def __init__(self, template: Template, folder: Path, read: Sequence[Path], globals_data: Any) -> None:
        # Slow to import, and most commands start no kernel.
        import zmq
        from jupyter_client.blocking.client import BlockingKernelClient

        self.folder = Path(tempfile.mkdtemp(prefix="", dir=folder))
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir()
        (sockets := self.folder / "ipc").mkdir()
        address: Any = {"transport": "ipc", "ip": str(sockets / "k"), "key": secrets.token_hex(16)}
        address |= {name: number for number, name in enumerate(_PORTS, 1)}
        arguments = {
            "connection": address,
            "scratch": str(self.scratch),
            "read": list(map(str, read)),
            "globals_data": globals_data,
        }
        with contextlib.ExitStack() as stack:
            ours, theirs = map(stack.enter_context, socket.socketpair())
            self.link = Channel(ours, _MAX_MESSAGE_BYTES)
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            self._text = stack.enter_context(open(reader, "rb", buffering=0))
            self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
            with open(writer, "wb"):
                self.process = template.fork(arguments, [theirs.fileno(), writer])
            stack.callback(self.process.close)
            theirs.close()
            context = zmq.Context()
            stack.callback(context.destroy, linger=0)
            context.setsockopt(zmq.MAXMSGSIZE, _MAX_MESSAGE_BYTES)
            context.setsockopt(zmq.RCVHWM, 16)
            self._client = BlockingKernelClient(context=context)
            self._client.load_connection_info(address)
            self._poller = zmq.Poller()
            self._await_ready()
            iopub, shell = self._client.iopub_channel, self._client.shell_channel
            for source in (iopub.socket, shell.socket, ours.fileno(), reader):
                self._poller.register(source, zmq.POLLIN)
            self._connect()
            self._closing = stack.pop_all()

    def execute(self, code: str) -> str:
        """The request's id."""
        return str(self._client.execute(code, allow_stdin=False, stop_on_error=False))

    def messages(self, request: str, wait_s: float) -> Iterator[tuple[object, Any]]:
        """The kinds and contents of pictures and of news of a request. Text, or a ready `link`, ends the wait."""
        ready = dict(self._poller.poll(int(wait_s * 1000)))
        for channel in (self._client.iopub_channel, self._client.shell_channel):
            if channel.socket in ready:
                try:
                    _, message = self._client.session.recv(channel.socket)
                except Exception:  # noqa: BLE001 - The bytes are the agent's, and may fail in any way.
                    continue
                match message:
                    case {"msg_type": "picture"}:
                        yield "picture", message.get("content")
                    case {"parent_header": {"msg_id": parent}, "msg_type": kind} if parent == request:
                        yield kind, message.get("content")

    def read_text(self, final: bool = False) -> str:
        """All that the kernel has shown since the last call, even if it has died. `final` ends a cell's text."""
        return self._decoder.decode(self._text.read(_MAX_PIPE_BYTES) or b"", final)

    def interrupt(self) -> None:
        if self.process.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.process.pid, signal.SIGINT)

    def close(self) -> None:
        self._closing.close()

    def _await_ready(self) -> None:
        try:
            self.link.receive(_START_TIMEOUT_S)
        except (Closed, Malformed, TimeoutError):
            raise self._not_started() from None

    def _connect(self) -> None:
        """Output is lost until the subscription has reached the kernel, so ask until some comes back."""
        deadline = awake() + _START_TIMEOUT_S
        while self.process.alive and awake() < deadline:
            request, until = self._client.kernel_info(), awake() + 0.5
            while awake() < until:
                if any(kind == "status" for kind, _ in self.messages(request, 0.05)):
                    return
        raise self._not_started()

    def _not_started(self) -> InfrastructureError:
        return InfrastructureError("The REPL's kernel did not start.", read_output(self.process.output))


class CellOutput:
    """Keeps the start and the end of the text. The kernel is untrusted, so any message may be nonsense."""

    def __init__(self) -> None:
        self._head = self._tail = ""
        self._length = 0
        self._images: list[Image] = []
        self._dropped: list[int] = []

    def add_picture(self, content: object) -> None:
        match content:
            case {"number": int(number), "type": str(media_type), "data": data} if media_type in _FORMATS:
                image = _valid_image(data, media_type) if len(self._images) < MAX_IMAGES else None
                if image is not None:
                    self._images.append(image)
                elif len(self._dropped) <= _MAX_NAMED:
                    self._dropped.append(number)

    def content(self, note: str | None = None) -> list[Content]:
        left_out = self._length - len(self._head) - len(self._tail)
        parts = [self._head + (f"\n[{left_out:,} characters left out]\n" if left_out else "") + self._tail]
        if self._dropped:
            numbers = ", ".join(f"{number!s:.6}" for number in self._dropped[:_MAX_NAMED])
            more = " and more" if self._dropped[_MAX_NAMED:] else ""
            limits = (
                f"{MAX_IMAGES} a cell, each a valid PNG or JPEG of at most {_MAX_IMAGE_SIDE} px and 4 MiB"
            )
            parts.append(f"[Pictures left out: {numbers}{more}. The limit is {limits}.]")
        text = "\n".join(part.rstrip() for part in [*parts, note or ""] if part.strip())
        return [_ESCAPES.sub("", text) or "(no output)", *self._images]

    def write(self, text: str) -> None:
        half = (MAX_CHARACTERS - _ROOM_FOR_NOTES) // 2
        room = half - len(self._head)
        self._length += len(text)
        self._head += text[:room]
        self._tail = (self._tail + text[room:][-half:])[-half:]


def _valid_image(encoded: object, media_type: str) -> Image | None:
    """A broken image would make the provider refuse the whole conversation."""
    if not isinstance(encoded, str):
        return None
    try:
        data = base64.b64decode(encoded)
        with PIL.Image.open(io.BytesIO(data), formats=[_FORMATS[media_type]]) as image:
            if len(data) > _MAX_IMAGE_BYTES or max(image.size) > _MAX_IMAGE_SIDE:
                return None
            image.load()
    except (ValueError, OSError, SyntaxError, PIL.Image.DecompressionBombError):
        return None
    return Image(data=data, media_type=media_type)
