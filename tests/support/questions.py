"""Questions of our own making in SPACE's layout, throwaway git repositories, and a file server on loopback."""

import io
import json
import re
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace


def sums(stimuli):
    """Row `4 * s + k` asks for `s + s`, which is its option `k + 1`."""
    rows = []
    for stimulus in range(stimuli):
        for place in range(4):
            options = ", ".join(f"{n + 1}) {2 * stimulus + (n - place) % 4}" for n in range(4))
            question = f'Row {len(rows)}. What is {stimulus} + {stimulus}? {options}. Reply {{"answer": N}}.'
            rows.append({"question": question, "answer": place + 1})
    return rows


def write_task(folder, task, rows):
    (folder / task).mkdir(parents=True, exist_ok=True)
    (folder / task / "qas.json").write_text(json.dumps(rows))
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(folder, files):
    """The new commit's id. The repository is made if there is none."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Add files")
    return git(folder, "rev-parse", "HEAD")


def tarball(*entries):
    """Each entry is a name with its bytes, or a name with a tar type and a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, *rest in entries:
            member, data = tarfile.TarInfo(name), b""
            if len(rest) == 1:
                data, member.size = rest[0], len(rest[0])
            else:
                member.type, member.linkname = rest
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@contextmanager
def file_server(data, most=(), ranges=True):
    """Request `n` is cut off after `most[n]` bytes. `starts` is where each request asked to start."""
    served = SimpleNamespace(data=data, most=list(most), starts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
            served.starts.append(int(asked[1]) if asked else 0)
            start, size = served.starts[-1] if ranges else 0, len(served.data)
            if start >= size:
                self.send_error(416)
                return
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
            self.send_header("Content-Length", str(size - start))
            self.end_headers()
            self.wfile.write(served.data[start:][: served.most.pop(0) if served.most else None])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        served.url = f"http://127.0.0.1:{server.server_port}/data.tar.gz"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield served
        finally:
            server.shutdown()
            thread.join()


def solve_grid(question):
    """The right option of a `grid` question, from its text alone."""
    _, drawn, asked, options, _ = question.split("\n\n")
    cells = {(x, y): sign for y, line in enumerate(drawn.splitlines()) for x, sign in enumerate(line.split())}
    ((x, y),) = [cell for cell, sign in cells.items() if sign == "S"]
    for move in re.findall("up|down|left|right", asked.splitlines()[0]):
        ahead = (x + (move == "right") - (move == "left"), y + (move == "down") - (move == "up"))
        if cells.get(ahead, "#") != "#":
            x, y = ahead
    return int(re.search(rf"(\d)\. {cells[x, y].lower()}", options)[1])
