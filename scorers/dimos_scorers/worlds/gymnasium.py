"""A Gymnasium environment as a `World`. Gymnasium itself is imported only when one is built."""

import importlib.metadata
import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.wire.spec import WorldSpec
from dimos_scorers.world import Diverged, Score, World


class GymnasiumWorld(World):
    """A subclass says what a policy may know, in `sense`, and what counts as success, in `succeeded`.

    The reward is the sum of the environment's. Once it terminates, the world stands still to the horizon.
    """

    env: Any
    observation: Any
    """Of the latest reset or step, as are `info` and `terminated`."""
    info: dict[str, Any]
    terminated: bool

    def __init__(
        self,
        env: Any,
        *,
        instruction: str,
        horizon: int | None = None,
        control_hz: float | None = None,
        cameras: Sequence[str] = (),
        notes: str = "",
    ) -> None:
        """`env` is an environment, or an id for `gymnasium.make`. The horizon and rate default to its own."""
        try:
            import gymnasium
        except ImportError:
            raise ValueError(
                f"Gymnasium is missing. Install it: {sys.executable} -m pip install gymnasium"
            ) from None
        self.env = env = gymnasium.make(env) if isinstance(env, str) else env
        space, inner = env.action_space, env.unwrapped
        self._discrete = isinstance(space, gymnasium.spaces.Discrete)
        if self._discrete:
            low, high = [space.start], [space.start + space.n - 1]
        elif isinstance(space, gymnasium.spaces.Box):
            low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
        else:
            raise ValueError(
                f"The action space {space} is not a Box or Discrete. Wrap it in an ActionWrapper."
            )
        if horizon is None and (horizon := getattr(env.spec, "max_episode_steps", None)) is None:
            raise ValueError("The environment has no time limit. Pass horizon=TICKS to GymnasiumWorld.")
        if control_hz is None:
            control_hz = 1 / inner.dt if getattr(inner, "dt", None) else env.metadata.get("render_fps")
        if control_hz is None:
            raise ValueError(
                "The environment has no `dt` or `render_fps`. Pass control_hz to GymnasiumWorld."
            )
        # Only an environment that has imported MuJoCo can be built on it.
        mujoco: Any = sys.modules.get("mujoco")
        self._mujoco = mujoco if mujoco and isinstance(getattr(inner, "data", None), mujoco.MjData) else None
        simulator = self._mujoco or gymnasium
        self.spec = WorldSpec(
            instruction=instruction,
            action_low=low,
            action_high=high,
            control_hz=float(control_hz),
            horizon=horizon,
            cameras=cameras,
            notes=notes,
            provenance={
                "simulator": simulator.__name__,
                "simulator_version": simulator.__version__,
                "packages": {"gymnasium": gymnasium.__version__, **_owners(type(inner))},
            },
        )

    @abstractmethod
    def succeeded(self) -> bool:
        """Whether the task is done. It is asked after every tick. Termination alone may mean failure."""

    def reset(self, seed: int) -> None:
        self.observation, self.info = self.env.reset(seed=seed)
        self.terminated = self._truncated = False
        self._ticks, self._return = 0, 0.0

    def step(self, action: NDArray[np.float64]) -> None:
        if self.terminated:
            return
        if self._truncated:
            raise RuntimeError(
                f"The environment's time limit is {self._ticks} ticks. Raise it, or shorten the horizon."
            )
        space = self.env.action_space
        native = (
            round(float(action[0])) if self._discrete else action.reshape(space.shape).astype(space.dtype)
        )
        self.observation, reward, terminated, self._truncated, self.info = self.env.step(native)
        self.terminated = bool(terminated)
        self._ticks, self._return = self._ticks + 1, self._return + float(reward)
        if self._mujoco:
            # MuJoCo answers a divergence by resetting itself and carrying on.
            kinds = [
                int(getattr(self._mujoco.mjtWarning, f"mjWARN_BADQ{name}")) for name in ("POS", "VEL", "ACC")
            ]
            if self.env.unwrapped.data.warning.number[kinds].any():
                raise Diverged("The physics became unstable.")

    def score(self) -> Score:
        return Score(success=bool(self.succeeded()), reward=self._return)

    def state(self) -> NDArray[np.float64]:
        """The observation, and MuJoCo's state or the environment's `state`. Extend it if more is hidden."""
        from gymnasium.spaces import flatten

        inner = self.env.unwrapped
        parts: list[Any] = [flatten(self.env.observation_space, self.observation), [self._ticks]]
        if self._mujoco:
            data, model = inner.data, inner.model
            parts += [data.qpos, data.qvel, data.act, data.mocap_pos, data.mocap_quat]
            # Many environments place goals and fixtures by editing the model.
            parts += [model.body_pos, model.body_quat, model.site_pos]
        elif isinstance(getattr(inner, "state", None), np.ndarray | tuple | list):
            parts.append(inner.state)
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)

    def close(self) -> None:
        self.env.close()


def _owners(kind: type) -> dict[str, str]:
    """The version of whatever installed the environment."""
    names = importlib.metadata.packages_distributions().get(kind.__module__.partition(".")[0], ())
    return {name: importlib.metadata.version(name) for name in names}
