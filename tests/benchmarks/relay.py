"""Run the main job with any model behind Pi, even one that has no API. It sees only what Pi's requests hold.

python -m tests.benchmarks.relay FOLDER libero --task libero_goal/3 --output runs/relay

What each request adds is written to FOLDER/N.request.md, with its images beside it. The model answers by
moving into place N.reply.py, a cell for `python_exec`, or N.reply.txt, its last message. The rest of the
arguments go to `eval run`. The relay counts no tokens, so the run's cost is 0.
"""

import base64
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.support.provider import Provider, message, python_exec


class Relay:
    def __init__(self, folder):
        self.folder = folder
        self.shown = []
        self.turns = {}
        """Each request's number. One that Pi sends again, having waited too long, keeps it."""
        self.lock = threading.Lock()

    def __call__(self, request):
        key = json.dumps(request.body["input"])
        with self.lock:
            if key not in self.turns:
                self.turns[key] = len(self.turns) + 1
                self.show(request, self.turns[key])
        cell, last = (self.folder / f"{self.turns[key]}.reply.{suffix}" for suffix in ("py", "txt"))
        while not (cell.exists() or last.exists()):
            time.sleep(0.2)
        return (python_exec(cell.read_text()) if cell.exists() else message(last.read_text())).using()

    def show(self, request, number):
        items = request.body["input"]
        if items[: len(self.shown)] == self.shown and self.shown:
            new, lines = (
                [item for item in items[len(self.shown) :] if item.get("type") != "function_call"],
                [],
            )
        else:
            new, lines = items, ["# Tools", json.dumps(list(request.tools.values()), indent=1)]
        self.shown = items
        for item in new:
            lines.append(f"# {item.get('role') or item['type']}")
            content = item.get("content") or item.get("output") or item.get("arguments") or ""
            for part in [{"text": content}] if isinstance(content, str) else content:
                if "image_url" in part:
                    kind, _, data = part["image_url"].removeprefix("data:image/").partition(";base64,")
                    image = self.folder / f"{number}.{len(lines)}.{kind}"
                    image.write_bytes(base64.b64decode(data))
                lines.append(f"[image: {image}]" if "image_url" in part else part["text"])
        draft = self.folder / "draft"
        draft.write_text("\n\n".join(lines) + "\n")
        draft.rename(self.folder / f"{number}.request.md")


def main(folder, *arguments):
    Path(folder).mkdir(parents=True)
    with Provider(Relay(Path(folder).resolve())) as provider:
        settings = [
            "model=openai/relay",
            f"base_url={provider.base_url}",
            "input_usd_per_mtok=0",
            "output_usd_per_mtok=0",
        ]
        command = [
            sys.executable,
            "-m",
            "dimos_policy",
            "eval",
            "run",
            *arguments,
            *(f"--set={each}" for each in settings),
        ]
        code = subprocess.run(command, env={**os.environ, "OPENAI_API_KEY": "none"}).returncode
    for request in provider.requests:
        print(f"request {request.index + 1}: {request.size:,} bytes, {len(request.images)} images")
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
