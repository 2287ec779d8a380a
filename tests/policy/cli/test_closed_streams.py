import os
import subprocess
import sys

import pytest

from tests.support.command import GOOD_POLICY, PLUGINS, cells, record

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "dimos_policy"]


@pytest.mark.parametrize("redirection", ["2>&1 | head -1", "<&- >&- 2>&-"])
def test_run_completes_with_nobody_to_read_what_it_prints(redirection, tmp_path):
    noisy = "from reach_benchmark import BENCHMARK\nprint('a banner')\n"
    (tmp_path / "noisy.py").write_text(noisy)
    script = cells(tmp_path, f"{GOOD_POLICY}submit_policy(policy)")
    arguments = ["eval", "run", "noisy.py:BENCHMARK", "--task", "near", "--seeds", "0", "--output", "run"]
    shell = ["bash", "-o", "pipefail", "-c", f'"$@" {redirection}', "bash"]
    environment = {**os.environ, "PYTHONPATH": str(PLUGINS)}
    done = subprocess.run([*shell, *COMMAND, *arguments, *script], cwd=tmp_path, env=environment)
    assert done.returncode == 0
    assert (record(tmp_path / "run")["status"], record(tmp_path / "run")["score"]["successes"]) == (
        "completed",
        1,
    )


def test_result_that_a_full_disk_will_not_take_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "--version"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "The result could not be printed: No space left on device.\n",
    )
