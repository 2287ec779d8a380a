"""What a cell shows. All of its text goes down one unbuffered pipe, and only pictures go as messages.

So Python's prints, a C library's, a thread's, results and tracebacks arrive in order, and a crash loses none.
"""

import faulthandler
import io
import json
import os
import sys
from typing import Any

from jupyter_client.jsonutil import json_default
from jupyter_client.session import Session

PICTURE_TYPES = ("image/png", "image/jpeg")

# Over the host's limit on a picture, which it reports, and under its limit on a message, which it cannot.
_MAX_PICTURE_CHARACTERS = 8 << 20
_DISPLAYS = ("execute_result", "display_data", "update_display_data")


class PipedSession(Session):
    """Every message of the kernel's passes through `send`."""

    pictures = 0
    """How many the present cell has shown."""

    def pipe_to(self, descriptor: int) -> None:
        """The descriptor is kept, so that a cell that redirects or closes its streams still shows its error."""
        self._pipe = io.FileIO(descriptor, "w")
        # Jupyter's own packer fails on text that is not valid Unicode.
        self.pack = lambda message: json.dumps(message, default=json_default).encode()
        vars(sys).update(stdout=None, stderr=None)
        self.open_streams()
        faulthandler.enable(descriptor, all_threads=False)

    def open_streams(self) -> None:
        """Point stdout and stderr at the pipe. The kernel cannot go on with one that a cell has closed."""
        for number, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(self._pipe.fileno(), number)
            stream = getattr(sys, name)
            if stream is None or getattr(stream, "closed", False):
                raw = io.FileIO(number, "w", closefd=False)
                stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
                vars(sys).update({name: stream, f"__{name}__": stream})

    def show(self, text: object) -> None:
        self._pipe.write(f"{text}\n".encode("utf-8", "backslashreplace"))

    def send(self, stream: Any, msg_or_type: Any, content: Any = None, *args: Any, **kwargs: Any) -> Any:
        whole = isinstance(msg_or_type, dict)
        message = msg_or_type if whole else {"msg_type": msg_or_type, "content": content}
        if message["msg_type"] == "error":
            self.show("\n".join(line.rstrip("\n") for line in message["content"]["traceback"]))
        elif message["msg_type"] in _DISPLAYS:
            self._display(stream, message["content"]["data"])
        else:
            return super().send(stream, msg_or_type, content, *args, **kwargs)
        return None

    def _display(self, stream: Any, data: dict[str, Any]) -> None:
        media_type = next((each for each in PICTURE_TYPES if each in data), None)
        if media_type is None:
            self.show(_as_text(data))
            return
        # Pictures follow all the text, so each leaves its number where it was displayed.
        self.pictures += 1
        self.show(f"[picture {self.pictures}]")
        encoded = data[media_type][:_MAX_PICTURE_CHARACTERS]
        super().send(stream, "picture", {"number": self.pictures, "type": media_type, "data": encoded})


def _as_text(data: dict[str, Any]) -> object:
    """IPython's `Markdown`, `JSON` and the like have no plain form but their class's name."""
    plain = data.get("text/plain", "")
    if plain and not plain.startswith("<IPython."):
        return plain
    return next((form for media_type, form in data.items() if media_type != "text/plain"), plain)
