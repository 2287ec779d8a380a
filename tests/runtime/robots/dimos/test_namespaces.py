import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dimos_policy.jobs.environment import REPEATABLE

SCRIPT = """
import ctypes, json, os, socket, sys
from pathlib import Path
from dimos_runtime.robots.dimos.namespaces import enter_namespaces

if os.geteuid() == 0:
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # Changing user clears "dumpable", which an ordinary process has.
user = os.geteuid()
enter_namespaces(keep=Path(sys.argv[1]))
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as bus:
    bus.bind(("", 0))
    bus.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton("239.1.2.3") + bytes(4))
    bus.settimeout(10)
    bus.sendto(b"hello", ("239.1.2.3", bus.getsockname()[1]))
    heard = bus.recv(16).decode()
Path(sys.argv[1], "recording").touch()
print(json.dumps({
    "same user": os.geteuid() == user,
    "processes": [name for name in os.listdir("/proc") if name.isdigit()],
    "network": os.readlink("/proc/self/ns/net"),
    "shared memory": os.listdir("/dev/shm"),
    "heard": heard,
}), flush=True)
os._exit(7)
"""


def test_ordinary_user_gets_a_private_network_with_multicast_and_keeps_the_episodes_folder():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, tempfile.NamedTemporaryFile(dir="/dev/shm"):
        os.chmod(folder, 0o777)
        # As in a template: only a process with one thread can enter a user namespace.
        command, environment = [sys.executable, "-c", SCRIPT, folder], os.environ | REPEATABLE
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr, os.listdir(folder)) == (7, "", ["recording"])
    seen = json.loads(done.stdout)
    assert seen.pop("network") != os.readlink("/proc/self/ns/net")
    assert seen == {
        "same user": True,
        "processes": ["1"],
        "shared memory": [Path(folder).name],
        "heard": "hello",
    }
