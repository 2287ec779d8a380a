import os
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.slow

MEASURE = """
import os, re, sys, time
from dimos_runtime.wire.clock import awake
{before}
began, wall, cpu = awake(), time.monotonic(), time.process_time()
print(flush=True)
{during}
cpu = time.process_time() - cpu
print(awake() - began, time.monotonic() - wall, cpu)
"""


def measure(during, before="", suspend_s=0):
    """The seconds that `during` took by `awake()`, by the wall clock and on the CPU."""
    code = MEASURE.format(before=before, during=during)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        if suspend_s:
            os.kill(process.pid, signal.SIGSTOP)
            time.sleep(suspend_s)
            os.kill(process.pid, signal.SIGCONT)
        return map(float, process.stdout.read().split())


def test_time_spent_suspended_is_left_out():
    counted, wall, _ = measure("time.sleep(1.3)", suspend_s=1)
    assert 0 < counted < wall - 0.9


@pytest.mark.parametrize("before", ["", "awake(); os.fork() and os._exit(0)"], ids=["process", "fork"])
def test_time_spent_waiting_counts(before):
    counted, _, _ = measure("time.sleep(0.8)", before)
    assert counted > 0.7


def test_time_in_compiled_code_that_holds_the_interpreter_counts():
    counted, _, cpu = measure("re.match('(a+)+b', 'a' * 24)")
    assert counted > 0.9 * cpu
