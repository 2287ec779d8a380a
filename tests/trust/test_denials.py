"""The sandbox says so when it denies something, and does not deny what ordinary libraries need."""

import socket

import pytest

from dimos_policy.episode.sandbox import Sandbox
from tests.support.episodes import body, play
from tests.support.repl import open_repl

IMPORTS = "import concurrent.futures, os, socket, subprocess, urllib.request"
DENIED = {
    "open({file!r})": "The sandbox denied access to {file}.",
    "open({file!r} + '2', 'w')": "The sandbox denied access to {file}2.",
    "import mujoco": "The sandbox denied access to /",
    "socket.socket()": "The sandbox denied this. Code may not open a socket",
    "socket.create_connection(('localhost', {port}))": "The sandbox denied this",
    "urllib.request.urlopen('http://127.0.0.1:{port}', timeout=1)": "The sandbox denied this",
    "subprocess.run(['true'])": "The sandbox denied this",
    "concurrent.futures.ThreadPoolExecutor().submit(socket.socket).result()": "The sandbox denied this",
}


@pytest.fixture(scope="module")
def repl():
    with open_repl(Sandbox()) as session:
        yield session


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    file = tmp_path_factory.mktemp("denials") / "ours"
    file.touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield {"file": str(file), "port": server.getsockname()[1]}


@pytest.mark.parametrize("line", DENIED)
def test_denial_names_the_sandbox_in_the_repl_and_in_an_episode(line, repl, targets):
    code, told = f"{IMPORTS}\n{line.format(**targets)}", DENIED[line].format(**targets)
    assert told in repl.execute(code).content[0]
    played = play(body(code))
    assert played.outcome == ("policy_error", False)
    assert told in played.row["error"]


def test_shell_escape_names_the_sandbox(repl):
    assert "The sandbox denied this" in repl.execute("!true").content[0]


@pytest.mark.parametrize(
    ("line", "isolation", "error"),
    [
        ("raise PermissionError('my own')", "sandbox", "PermissionError: my own"),
        ("open('absent')", "sandbox", "An episode starts in an empty folder"),
        ("import os; os.setsid()", "process", "PermissionError: [Errno 1]"),
    ],
)
def test_other_errors_are_not_put_down_to_the_sandbox(line, isolation, error):
    told = play(body(line), isolation=isolation).row["error"]
    assert error in told
    assert "sandbox" not in told


LIBRARIES = """\
import joblib, mimetypes, psutil
from sklearn.cluster import KMeans
centres = KMeans(2, random_state=0).fit([[0.0], [2.0], [10.0], [12.0]]).cluster_centers_
print(sorted(centres.ravel().tolist()), joblib.cpu_count(), mimetypes.guess_type("a.png")[0])
print(psutil.Process().memory_info().rss > 0)"""


@pytest.mark.slow
def test_libraries_that_look_at_their_own_process_work(repl):
    printed = "[1.0, 11.0] 1 image/png\nTrue"
    played = play(body(LIBRARIES, "app.skills.approach()"), timeout_s=60)
    assert (played.printed, played.outcome) == (printed, ("completed", True))
    assert repl.execute(LIBRARIES).content == [printed]
