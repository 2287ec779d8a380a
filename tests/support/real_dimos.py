"""Where the DimOS test plugin is, and how to run real DimOS away from the machine's network."""

import os
import subprocess
from pathlib import Path

from dimos_policy.cache import environment_python

PLUGIN = Path(__file__).with_name("dimos_plugin")
DIMOS_PYTHON = environment_python("dimos")


def benchmark(name="BENCHMARK"):
    return f"{PLUGIN / 'rover_benchmark.py'}:{name}"


def run_offline(folder, *arguments):
    """In a network of its own, with DimOS's logs in `folder`."""
    done = subprocess.run(
        ["unshare", "-rn", "sh", "-c", 'ip link set lo up; exec "$@"', "sh", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env={**os.environ, "XDG_STATE_HOME": str(folder)},
        cwd=folder,
        check=False,
    )
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done
