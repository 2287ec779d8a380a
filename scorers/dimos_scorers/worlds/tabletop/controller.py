"""Turns end-effector actions into targets for the arm's joint servos."""

import math
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

METRES_PER_ACTION = 0.05
RADIANS_PER_ACTION = 0.5
OPENING_PER_ACTION = 0.02
MAX_OPENING = 0.08
WORKSPACE_LOW = (0.2, -0.35, 0.0)
WORKSPACE_HIGH = (0.7, 0.35, 0.4)

# The tool points down from (0.3, 0, 0.3), where the arm hides none of the props from the front camera.
_HOME = (0.0, -0.1936, 0.629, -0.4354, 0.0, 0.0)
_DAMPING = 1e-4 * np.eye(6)
_MAX_JOINT_OFFSET = 0.6


class Controller:
    """The arm's six joints and two fingers come first in the model, in `qpos` as in `ctrl`."""

    def __init__(self, model: Any, data: Any) -> None:
        self._model, self._data, self._tool = model, data, data.site("tool")
        self._jacobian = np.zeros((6, model.nv))
        self.parked = True
        """Whether the last action asked for no motion."""

    def home(self) -> None:
        self._data.qpos[:8] = self._data.ctrl[:] = [*_HOME, MAX_OPENING / 2, MAX_OPENING / 2]
        self.parked = True

    def command(self, action: NDArray[np.float64]) -> None:
        data = self._data
        data.ctrl[6:] = min(max(data.ctrl[6] - action[6] * OPENING_PER_ACTION / 2, 0.0), MAX_OPENING / 2)
        still = not action[:6].any()
        # Taking the goal afresh on every still tick would let a loaded arm sink a little each time.
        if not (still and self.parked):
            data.ctrl[:6] = data.qpos[:6] + self._joint_offset(action)
        self.parked = still

    def readings(self) -> dict[str, NDArray[np.float64]]:
        wxyz = np.empty(4)
        mujoco.mju_mat2Quat(wxyz, self._tool.xmat)
        qpos = self._data.qpos
        return {
            "eef_position": self._tool.xpos.copy(),
            "eef_quaternion": wxyz[[1, 2, 3, 0]],
            "gripper_opening": np.array([max(qpos[6] + qpos[7], 0.0)]),
            "joint_positions": qpos[:6].copy(),
        }

    def _joint_offset(self, action: NDArray[np.float64]) -> NDArray[np.float64]:
        """One step of damped least squares towards the goal."""
        here = self._tool.xpos
        goal = np.minimum(np.maximum(here + action[:3] * METRES_PER_ACTION, WORKSPACE_LOW), WORKSPACE_HIGH)
        twist = np.concatenate([goal - here, action[3:6] * RADIANS_PER_ACTION])
        mujoco.mj_jacSite(self._model, self._data, self._jacobian[:3], self._jacobian[3:], self._tool.id)
        jacobian = self._jacobian[:, :6]
        offset = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + _DAMPING, twist)
        return np.asarray(offset / max(1.0, math.hypot(*offset) / _MAX_JOINT_OFFSET))
