"""A sound world, and for each task name one way to break it."""

import dataclasses
import os
import time

import numpy as np

from dimos_scorers import Diverged, Frame, Score, World, WorldSpec


class Faulty(World):
    """A point must touch a target that no reading gives. Two cameras look down on the floor."""

    def __init__(self, task, noise=0.0):
        self.fault, self.noise = task, noise
        self.spec = WorldSpec("Touch the target.", [-1, -1], [1, 1], 20, 60, cameras=("left", "right"))
        self.built = time.time() % 1 if task == "built_by_the_clock" else 0.0
        self.wear, self.jolt = 0.0, 0.0

    def reset(self, seed):
        fault, self.seed = self.fault, seed
        rng = np.random.default_rng({"ignores_seed": 0, "wraps_seed": seed % 50}.get(fault, seed))
        self.target = rng.uniform(2, 3, 2) + self.built + self.wear + self.noise * np.random.uniform()
        self.position, self.tick, self.rng = np.zeros(2), 0, rng
        if fault == "global_generator":
            self.target += np.random.uniform()
        if fault == "unseeded_generator":
            self.target += np.random.default_rng().uniform()
        if fault == "starts_at_goal" and seed == 1000:
            self.position = self.target.copy()
        if fault == "reset_changes_actions":
            self.spec = dataclasses.replace(self.spec, action_high=[2, 2])
        if fault == "reset_changes_horizon":
            self.spec = dataclasses.replace(self.spec, horizon=70)

    def step(self, action):
        fault, self.tick = self.fault, self.tick + 1
        self.position = self.position + 0.01 * action + self.jolt
        if fault == "noisy_physics":
            self.position += os.urandom(1)[0] * 1e-9
        if fault == "keeps_wear":
            self.wear += 1e-9
        if fault == "drifts_to_goal" and self.tick > 50 and not action.any():
            self.position = self.target.copy()
        if fault == "ends_early" and self.tick > 50:
            raise RuntimeError("The episode has ended.")
        if fault == "unstable" and not action.any() and self.tick > 5:
            raise Diverged
        if fault == "hangs":
            time.sleep(3600)
        if fault == "exits":
            os._exit(3)

    def sense(self):
        if self.fault == "bare_readings":
            return self.position
        extra = {
            "calls_score": lambda: {"lamp": [self.score().success]},
            "names_success": lambda: {"is_success": [0.0]},
            "scales_reward": lambda: {"warmth": [3 - 2 * np.linalg.norm(self.target - self.position)]},
            "copies_state": lambda: {"all": self.state().astype(np.float32)},
            "implies_state": lambda: {"offset": self.target - self.position},
            "part_of_state": lambda: {"target_x": self.target[:1]},
            "many_constants": lambda: {"clutter": np.random.default_rng([7, self.seed]).uniform(size=40)},
        }
        return {"position": self.position, **extra.get(self.fault, dict)()}

    def score(self):
        distance = float(np.linalg.norm(self.target - self.position))
        return distance < 0.05 if self.fault == "bare_score" else Score(distance < 0.05, -distance)

    def state(self):
        return np.concatenate([self.position, self.target, [self.tick]])

    def render(self, camera):
        if self.fault == "render_jolts":
            self.jolt = 1e-12
        pose = np.diag([1.0, -1.0, -1.0, 1.0])
        pose[:3, 3] = (0, 0, 2) if camera == "left" else (0.3, 0, 3)
        depth = np.full((24, 24), pose[2, 3])
        if self.fault == "depth_along_rays":
            depth *= np.sqrt(1 + (((np.indices(depth.shape) - 11.5) / 20) ** 2).sum(axis=0))
        if self.fault == "depth_in_millimetres":
            depth *= 1000
        if self.fault == "mirrored_pose":
            pose[1, 1] = 1
        return Frame(np.zeros((24, 24, 3), np.uint8), depth, [[20, 0, 11.5], [0, 20, 11.5], [0, 0, 1]], pose)
