"""Stock LIBERO, with none of our code: the reference for bit identity and for speed.

Under LIBERO's Python: libero_stock.py TASK SEED ACTIONS.npy [FRAMES.npz]
"""

import hashlib
import json
import os
import sys
from types import ModuleType

os.environ.update(MUJOCO_GL="osmesa", PYOPENGL_PLATFORM="osmesa", LIBERO_CONFIG_PATH=os.devnull)
# Without this module robosuite opens /tmp/robosuite.log, which another user may own.
sys.modules.update({"robosuite.macros_private": ModuleType("macros_private")})

import numpy as np  # noqa: E402
from libero.libero.benchmark import get_benchmark  # noqa: E402
from libero.libero.envs.env_wrapper import ControlEnv  # noqa: E402

CAMERAS = ("agentview", "robot0_eye_in_hand")


def build(task, **settings):
    name, number = task.split("/")
    suite = get_benchmark(name)()
    file = suite.get_task_bddl_file_path(int(number))
    env = ControlEnv(file, camera_heights=256, camera_widths=256, **settings)
    return env, suite.get_task_init_states(int(number))


def reset(env, state):
    """The usual evaluation's reset, and one more line, which clears the solver's memory."""
    env.seed(0)
    env.reset()
    env.sim.data.qacc_warmstart[:] = 0
    env.set_init_state(state)
    for _ in range(10):
        env.step([0.0] * 6 + [-1.0])


def state_sha256(env):
    data, model, robot = env.sim.data, env.sim.model, env.robots[0]
    parts = [env.get_sim_state(), data.qacc_warmstart, data.ctrl, robot.gripper.current_action]
    parts.append(robot.controller.goal_ori.ravel())
    for name in env.env.fixtures_dict:
        body = env.env.obj_body_id[name]
        parts += [model.body_pos[body], model.body_quat[body]]
    return hashlib.sha256(np.concatenate(parts).tobytes()).hexdigest()


def main(task, seed, actions, frames=None):
    env, states = build(task, use_camera_obs=False, has_offscreen_renderer=bool(frames))
    reset(env, states[int(seed)])
    initial = state_sha256(env)
    if frames:
        np.savez(frames, **{camera: env.sim.render(256, 256, camera_name=camera) for camera in CAMERAS})
    successes = [bool(env.step(action)[2]) for action in np.load(actions)]
    print(json.dumps({"initial": initial, "final": state_sha256(env), "successes": successes}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
