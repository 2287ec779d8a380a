"""CPU time of one 280-tick, 6-frame episode of libero_object/0: stock LIBERO against `dimos-policy replay`.

python -m tests.benchmarks.libero_speed

Our figure is what one more seed adds to a replay, over all its processes. Stock's is a reset and an episode
in an environment that is already built. It plays our action log, and must end in the same state.
"""

import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from tests.support import libero_python

TASK = "libero_object/0"
POLICY = """
import numpy as np
from dimos_runtime import Dimos

def policy(app: Dimos) -> None:
    for tick in range(280):
        if tick % {look_every} == 0:
            app.Camera.capture("agentview")
            app.Camera.capture("robot0_eye_in_hand")
        app.Robot.step(np.sin(tick / np.array([13, 17, -11, 7, 9, 15, 20])) * [.3, .4, .5, .05, .05, .2, 1])
"""
STOCK = """
import json, sys, time
import mujoco, numpy as np
sys.path.insert(0, sys.argv[1])
from libero_stock import CAMERAS, build, reset, state_sha256

actions, seconds = np.load(sys.argv[3]), {}
for name, cameras in (("cameras", True), ("blind", False)):
    env, states = build(sys.argv[2], use_camera_obs=cameras, has_offscreen_renderer=cameras)
    reset(env, states[0])
    seconds.setdefault("start", time.process_time())
    began = time.process_time()
    reset(env, states[0])
    for action in actions:
        env.step(action)
    seconds[name] = time.process_time() - began
    seconds.setdefault("final", state_sha256(env))
    env.close()

# Physics alone: one mj_step a substep, on the states and torques of the real episode.
env, states = build(sys.argv[2], use_camera_obs=False)
reset(env, states[0])
model, data, ticks = env.sim.model._model, env.sim.data._data, []
for action in actions:
    env.step(action)
    ticks.append((data.qpos.copy(), data.qvel.copy(), data.ctrl.copy()))
look = lambda: [env.sim.render(256, 256, camera_name=camera, depth=True) for camera in CAMERAS]
look()
began = time.process_time()
for tick, (data.qpos[:], data.qvel[:], data.ctrl[:]) in enumerate(ticks):
    mujoco.mj_step(model, data, nstep=25)
    if tick % 100 == 0:
        look()
seconds["limit"] = time.process_time() - began
print(json.dumps(seconds))
"""
_PR_SET_CHILD_SUBREAPER = 36


def cpu_of(*arguments):
    """The CPU seconds of a command and of every process that it starts, orphans included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    program = Path(sys.executable).with_name("dimos-policy")
    subprocess.run([program, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ours(folder, look_every, extra_seeds, *settings):
    """Seconds for each episode, seconds to start, and the run of seed 0 alone."""
    folder.mkdir()
    source, artifact = folder / "policy.py", folder / "artifact"
    source.write_text(POLICY.format(look_every=look_every))
    cpu_of("freeze", source, "--benchmark", "libero", "--task", TASK, "--output", artifact, *settings)
    one, many = (
        cpu_of("replay", artifact, "--seeds", f"0-{last}", "--workers", 1, "--output", folder / str(last))
        for last in (0, extra_seeds)
    )
    rows = [json.loads(line) for line in (folder / str(extra_seeds) / "episodes.jsonl").open()]
    assert [(row["status"], row["steps"]) for row in rows] == [("completed", 280)] * (extra_seeds + 1)
    each = (many - one) / extra_seeds
    return each, one - each, folder / "0"


def main():
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        exact, start, run = ours(folder / "exact", 100, 10)
        inexact, _, _ = ours(folder / "inexact", 100, 10, "--set", "evaluation.exact=false")
        watching, _, _ = ours(folder / "watching", 1, 1)
        np.save(folder / "actions.npy", np.load(next(run.rglob("*actions.npz")))["actions"])
        support = libero_python.ROOT / "tests/support"
        command = libero_python.command("-c", STOCK, support, TASK, folder / "actions.npy")
        stock = json.loads(
            subprocess.run(**command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]
        )
        assert stock["final"] == json.loads((run / "episodes.jsonl").read_text())["final_state_sha256"]

    for label, seconds in (
        ("stock, two cameras on every tick", stock["cameras"]),
        ("stock, cameras off", stock["blind"]),
        ("ours, both cameras on every tick", watching),
        ("ours, exact", exact),
        ("ours, inexact", inexact),
        ("bare physics and 6 stock frames", stock["limit"]),
    ):
        print(f"{label:36}{seconds:7.2f} s   1/{stock['cameras'] / seconds:.1f}")
    print(
        f"Once for each task: stock {stock['start']:.1f} s, ours {start:.1f} s. The final states are equal."
    )
    return 0 if exact <= stock["cameras"] / 10 else 1


if __name__ == "__main__":
    sys.exit(main())
