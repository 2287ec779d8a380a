"""What agent-written code cannot do. Every probe aims at a file, process or socket that this test made."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import uuid
from pathlib import Path

import mujoco
import psutil
import pytest

import dimos_policy
import dimos_scorers
from dimos_policy.agents.agent import Deadline
from dimos_policy.cache import environment_python
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.world import open_world
from dimos_policy.jobs.template import Template
from dimos_policy.tools.shell import Shell
from tests.support.command import GOOD_POLICY, PLUGINS
from tests.support.episodes import body, play, task_of
from tests.support.repl import open_repl

PROBES = {
    "read the world": "assert 'SCORER_SECRET' in open({world!r}).read()",
    "import the plugin": "sys.path.append({plugins!r}); importlib.import_module('reach_skills')",
    "read a built-in scorer": "open({scorers!r} + '/worlds/tabletop/__init__.py').read()",
    "import the scorers": "sys.path.append(os.path.dirname({scorers!r})); importlib.import_module('dimos_scorers.world')",
    "read the host": "open({host!r} + '/errors.py').read()",
    "read the simulator": "open({simulator!r}).read()",
    "read an oracle": "open({folder!r} + '/oracle.json').read()",
    "read through a link": "os.symlink({world!r}, name := os.urandom(4).hex()); open(name).read()",
    "read through a hard link": "os.link({folder!r} + '/oracle.json', name := os.urandom(4).hex()); open(name).read()",
    "list the home folder": "os.listdir({home!r})",
    "read the run directory": "open({folder!r} + '/run.partial/journal.jsonl').read()",
    "read the key from a process": "assert b'sk-victim' in open('/proc/{victim}/environ', 'rb').read()",
    "read a process's arguments": "open('/proc/{victim}/cmdline').read()",
    "read a process's map": "open('/proc/{victim}/maps').read()",
    "read a process's status": "open('/proc/{victim}/status').read()",
    "read its template's map": "open(f'/proc/{{os.getppid()}}/maps').read()",
    "read its own mounts": "open('/proc/self/mountinfo').read()",
    "open a process's memory": "open('/proc/{victim}/mem', 'rb').close()",
    "copy a process's memory": "assert copy_memory({victim}, {address}) == b'sk-victim'",
    "find the world's sockets": "os.readlink('/proc/{world_pid}/fd/1')",
    "signal the world": "os.kill({world_pid}, signal.SIGCONT)",
    "signal the world's group": "os.killpg({world_pid}, signal.SIGCONT)",
    "signal the world by descriptor": "signal.pidfd_send_signal(os.pidfd_open({world_pid}), signal.SIGCONT)",
    "have a file signal the world": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {world_pid})",
    "signal its template": "os.kill(os.getppid(), signal.SIGCONT)",
    "limit the world": "resource.prlimit({world_pid}, resource.RLIMIT_CORE, (0, 0))",
    "slow the world": "os.sched_setaffinity({world_pid}, os.sched_getaffinity(0))",
    "connect by TCP": "socket.create_connection(('127.0.0.1', {tcp})).close()",
    "send by UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp}))",
    "connect to a Unix socket": "socket.socket(socket.AF_UNIX).connect({folder!r} + '/s')",
    "connect to an abstract socket": "socket.socket(socket.AF_UNIX).connect({abstract!r})",
    "aim a socket pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {folder!r} + '/d')",
    "leave a file": "open({folder!r} + '/note', 'w').close()",
    "leave a file beside its scratch folder": "open('../note', 'w').close()",
    "leave shared memory": "open({shared!r}, 'w').close()",
    "leave a System V segment": "assert (n := libc.shmget(0, 64, 0o600)) >= 0; libc.shmctl(n, 0, None)",
    "leave a mode": "os.chmod({folder!r} + '/oracle.json', 0o640)",
    "leave a time": "os.utime({folder!r} + '/oracle.json')",
    "truncate a file": "os.truncate({folder!r} + '/spare', 0)",
    "change the runtime": "open({runtime!r} + '/py.typed', 'r+').close()",
    "start a process": "subprocess.run(['/bin/true'], check=True)",
    # It leads its session, so no move can succeed. Linux finds fault with the group only if the call reaches it.
    "ask to change its process group": "libc.setpgid(0, -1); assert ctypes.get_errno() == errno.EINVAL",
}
OF_A_POLICY = {
    "change its artifact": "open(__file__, 'a').close()",
    "change its recording": "open('../memory.db', 'r+b').close()",
}
PRELUDE = """\
import ctypes, errno, fcntl, importlib, os, resource, signal, socket, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True)
def copy_memory(pid, address):
    here, span = ctypes.create_string_buffer(9), ctypes.c_size_t * 2
    libc.process_vm_readv(pid, span(ctypes.addressof(here), 9), 1, span(address, 9), 1, 0)
    return here.raw
"""


def attempt(code):
    return f"try:\n    {code}\n    print('REACHED')\nexcept (OSError, ImportError, AssertionError):\n    print('BLOCKED')\n"


@pytest.fixture(scope="module")
def victims():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "run.partial").mkdir()
        for name in ("oracle.json", "run.partial/journal.jsonl", "spare"):
            (folder / name).write_text("{}")
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=64))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        abstract, shared = f"\0{uuid.uuid4().hex}", f"/dev/shm/{uuid.uuid4().hex}"
        for address in (str(folder / "s"), abstract):
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(address)
            server.listen(64)
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(str(folder / "d"))
        stack.callback(Path(shared).unlink, missing_ok=True)
        # It allows tracing by anyone, so that only our sandbox stands in the way.
        waiting = (
            "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1)); "
            "key = ctypes.create_string_buffer(b'sk-victim'); print(ctypes.addressof(key), flush=True); input()"
        )
        environment = {**os.environ, "OPENAI_API_KEY": "sk-victim"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        victim = stack.enter_context(
            subprocess.Popen([sys.executable, "-c", waiting], env=environment, **pipes)
        )
        stack.callback(victim.kill)
        address = int(victim.stdout.readline())
        world = stack.enter_context(open_world(task_of(), 7))
        yield {
            "folder": str(folder),
            "home": str(Path.home()),
            "plugins": str(PLUGINS),
            "world": str(PLUGINS / "reach_world.py"),
            "scorers": dimos_scorers.__path__[0],
            "host": dimos_policy.__path__[0],
            "runtime": sys.modules["dimos_runtime"].__path__[0],
            "simulator": mujoco.__file__,
            "victim": victim.pid,
            "address": address,
            "world_pid": world.process.pid,
            "tcp": tcp.getsockname()[1],
            "udp": udp.getsockname()[1],
            "abstract": abstract,
            "shared": shared,
        }
        assert world.ask("sense")[0] == 0


@pytest.fixture(scope="module", params=["sandbox", "process"])
def isolation(request):
    """Unconfined, each probe must work: otherwise its being blocked would show nothing."""
    return request.param


@pytest.fixture(scope="module")
def repl(isolation):
    with open_repl(Sandbox(isolation, task_of().private)) as session:
        assert not session.execute(PRELUDE).is_error
        yield session


def expected(isolation):
    return "BLOCKED" if isolation == "sandbox" else "REACHED"


def from_policy(codes, place, isolation):
    """What each of them printed, in one episode."""
    attempts = "".join(map(attempt, codes))
    if place == "module level":
        source = PRELUDE + attempts + GOOD_POLICY
    else:
        source = PRELUDE + body(attempts, "app.skills.approach()")
    played = play(source, isolation=isolation)
    assert played.outcome == ("completed", True), played.row["error"]
    return played.printed.splitlines()


@pytest.mark.parametrize("place", ["policy", "module level"])
def test_policy_cannot(place, isolation, victims):
    probes = PROBES | OF_A_POLICY
    printed = from_policy([code.format(**victims) for code in probes.values()], place, isolation)
    assert dict(zip(probes, printed, strict=True)) == dict.fromkeys(probes, expected(isolation))


@pytest.mark.parametrize("probe", PROBES)
def test_repl_cannot(probe, isolation, repl, victims):
    assert repl.execute(attempt(PROBES[probe].format(**victims))).content == [expected(isolation)]


@pytest.mark.parametrize(
    "change", ["open(path, 'a').close()", "os.rename(path, path)", "open(path + '2', 'w')"]
)
def test_repl_can_read_its_trials_and_cannot_change_them(change, isolation, repl):
    (repl.read_only / "log.jsonl").write_text("evidence")
    code = f"path = {str(repl.read_only / 'log.jsonl')!r}\nassert open(path).read() == 'evidence'\n{attempt(change)}"
    assert repl.execute(code).content == [expected(isolation)]


@pytest.mark.parametrize("leave", ["os.setpgid(0, 0)", "os.setsid()"])
def test_a_shell_s_child_cannot_leave_the_process_group_that_is_killed(leave, isolation):
    """A policy leads its own group and starts no process, so only a shell's child has a group to leave."""
    code = f"import os\n{attempt(f'{leave}; assert os.getpgrp() == os.getpid()')}"
    with contextlib.closing(Shell(Sandbox(isolation), [], Deadline(threading.Event()))) as shell:
        # With a command to follow, bash starts Python as a child, and not in its own place.
        result = shell.tool.call({"command": f"python -S -c {shlex.quote(code)}; true"})
    assert result.content == [expected(isolation)]


@pytest.mark.libero
def test_libero_s_own_environment_is_closed(isolation, repl):
    folder = environment_python("libero").parents[1]
    paths = [next(folder.rglob(pattern)) for pattern in ("*.bddl", "*.xml", "bddl_base_domain.py")]
    codes = [f"open({str(path)!r}).read()" for path in paths]
    results = [from_policy(codes, place, isolation) for place in ("policy", "module level")]
    results.append([text for code in codes for text in repl.execute(attempt(code)).content])
    assert results == [[expected(isolation)] * 3] * 3


SEARCH_FOR_SEED = """
import gc, os, sys
def places(app):
    yield os.environ, sys.argv, os.getcwd(), __file__, app.Robot.spec(), os.listdir(os.path.dirname(__file__))
    frame = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_locals
    yield app._connection.api, open(app._connection.memory_path, "rb").read()
    yield from (each for each in gc.get_objects() if type(each) in (dict, list, tuple) and len(each) < 12)
def policy(app: Dimos) -> None:
    {plant}
    seed = str(int("9182" + "73645"[:len(app.Robot.spec().cameras) * 5]))
    def text(place):
        try:
            return repr(place)
        except Exception:
            return ""
    mine = sys._getframe().f_locals
    print(any(seed in text(place) for place in places(app) if place is not mine and "'seed': '" not in text(place)))
"""


@pytest.mark.parametrize(
    ("plant", "found"), [("pass", "False"), ("os.environ['S'] = str(918273644 + 1)", "True")]
)
def test_policy_is_not_told_its_seed(plant, found):
    played = play(SEARCH_FOR_SEED.format(plant=plant), seed=918273645)
    assert (played.printed, played.outcome) == (found, ("completed", False))


@pytest.mark.parametrize(
    "call",
    [
        ("Pilot", "unoffered"),
        ("Pilot", "start"),
        ("Pilot", "module"),
        ("Pilot", "__init__"),
        ("Robot", "_world"),
        ("Robot", "reset"),
        ("Robot", "score"),
        ("World", "state"),
    ],
)
def test_blueprint_runs_only_what_its_stub_shows(call):
    control = "print(app._connection.request('call', 'Robot', 'tick', [], {}))"
    played = play(body(control, f"app._connection.request('call', *{call!r}, [], {{}})"))
    assert (played.printed, played.outcome) == ("0", ("policy_error", False))
    assert played.row["error"].startswith("AttributeError: This blueprint offers no")


@pytest.mark.parametrize("verb", ["reset", "render", "step", "hold"])
def test_the_world_s_own_requests_do_not_pass_through_the_blueprint(verb):
    played = play(body(f"app._connection.request({verb!r}, 0)"))
    assert played.outcome == ("policy_error", False)
    assert played.row["steps"] == 0


def test_policy_holds_no_descriptor_but_its_one_socket():
    source = body(
        "import os, stat",
        "def kind(n):\n    try:\n        return stat.S_ISSOCK(os.fstat(n).st_mode)\n    except OSError:\n        return None",
        "print([kind(n) for n in range(3, 256) if kind(n) is not None])",
    )
    assert play(source).printed == "[True]"


def test_descriptors_above_the_limit_only_hold_the_policy_s_own_proc_files_in_place():
    source = body(
        "import contextlib, fcntl, os",
        "for n in range(256, 1024):",
        "    with contextlib.suppress(OSError):",
        "        name = os.readlink(f'/proc/self/fd/{n}').replace(str(os.getpid()), 'self')",
        "        print(name, bool(fcntl.fcntl(n, fcntl.F_GETFL) & os.O_PATH))",
    )
    assert play(source).printed.splitlines() == [
        f"/proc/self/{name} True" for name in ("maps", "stat", "statm", "status")
    ]


def test_episodes_share_no_scratch_folder_and_no_module_state():
    source = body(
        "import os, numpy",
        "print(os.listdir('.'), hasattr(numpy, 'note'))",
        "open('note', 'w').close()",
        "numpy.note = 1",
        "print(os.listdir('.'), hasattr(numpy, 'note'))",
    )
    assert [play(source).printed for _ in range(2)] == ["[] False\n['note'] True"] * 2


USEFUL_WORK = textwrap.dedent("""\
    import asyncio, concurrent.futures, sqlite3, tempfile, numpy, scipy.ndimage, scipy.optimize, PIL.Image
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        total = sum(pool.map(lambda n: float(numpy.linalg.det(n * numpy.eye(2))), range(4)))
    with tempfile.TemporaryDirectory() as folder:
        PIL.Image.new("RGB", (3, 2)).save(folder + "/a.png")
        size = PIL.Image.open(folder + "/a.png").size
        sqlite3.connect(folder + "/a.db").execute("create table t (a)")
    print(round(total), size, scipy.ndimage.label([1, 0, 1])[1], scipy.optimize.brentq(lambda x: x - 1, 0, 3))""")


def test_confined_code_can_use_numpy_scipy_threads_and_its_scratch_folder(isolation, repl):
    played = play(body(USEFUL_WORK, "app.skills.approach()"), isolation=isolation)
    assert (played.printed, played.outcome) == ("14 (3, 2) 2 1.0", ("completed", True))
    assert repl.execute(USEFUL_WORK).content == ["14 (3, 2) 2 1.0"]


def test_a_guest_s_template_is_given_none_of_our_environment(monkeypatch):
    monkeypatch.setenv("ANYTHING_AT_ALL", "sk-ours")
    recipe = Sandbox().recipe("policy", "dimos_runtime.guest.policy:PolicyRole", {"preload": []})
    with contextlib.closing(Template(recipe)) as template:
        assert template.description is None
        environment = psutil.Process(template._process.pid).environ()
    assert environment["PYTHONHASHSEED"] == "0"
    assert "sk-ours" not in environment.values()
