"""Any Gymnasium environment with continuous actions."""

import os
from typing import Any

import numpy as np
from PIL import Image

from mm_jax.io.errors import InputError, quoted
from mm_jax.io.extras import require_extra
from mm_jax.simulators.distractors import Distractor
from mm_jax.simulators.renderers import working_renderer
from mm_jax.simulators.settings import EnvironmentSettings

PREFIX = "gymnasium:"


def imports_code(task: str) -> bool:
    """Gymnasium reads MODULE:ID as a request to import the module."""
    return task.startswith(PREFIX) and ":" in task.removeprefix(PREFIX)


class Gymnasium:
    """A `Simulator` for the task gymnasium:ID. Its pictures are those of `render`, made square."""

    action_repeat = 1
    reward_range: list[float] | None = None

    def __init__(self, task: str, settings: EnvironmentSettings) -> None:
        require_extra("gymnasium", f"The task {quoted(task)}")
        import gymnasium

        if settings.distractors.active or settings.camera is not None:
            raise InputError(f"{task}: only the suite's tasks have distractors and cameras.")
        self._name, self._gymnasium, self._state = task, gymnasium, None
        options: Any = {"max_episode_steps": settings.episode_simulator_steps}
        try:
            self._task = gymnasium.make(task.removeprefix(PREFIX), **options)
            if "rgb_array" in self._task.metadata.get("render_modes", []):
                self._task.close()
                self._task = gymnasium.make(
                    task.removeprefix(PREFIX), render_mode="rgb_array", **options
                )
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"{task}: Gymnasium cannot make it. {error}") from None

        actions = self._task.action_space
        if not isinstance(actions, gymnasium.spaces.Box) or actions.dtype.kind != "f":
            raise InputError(f"{task}: its actions are {actions}, but SAC needs continuous ones.")
        if not actions.is_bounded():
            raise InputError(f"{task}: its actions are unbounded. Give its Box finite limits.")
        self._actions = actions
        self.action_low, self.action_high = actions.low.ravel(), actions.high.ravel()
        self.episode_steps = (self._task.spec and self._task.spec.max_episode_steps) or 1000

    def reset(self, seed: int) -> None:
        self._state, _ = self._task.reset(seed=seed)

    def step(self, action: np.ndarray) -> tuple[float, bool, bool]:
        action = action.astype(self._actions.dtype).reshape(self._actions.shape)
        action = np.clip(action, self._actions.low, self._actions.high)
        self._state, reward, terminated, truncated, _ = self._task.step(action)
        return float(reward), bool(terminated), bool(truncated)

    def state(self) -> np.ndarray:
        return np.asarray(self._gymnasium.spaces.flatten(self._task.observation_space, self._state))

    def render(self, size: int, distractor: Distractor | None, time: int) -> np.ndarray:
        if self._task.render_mode != "rgb_array":
            raise InputError(f"{self._name}: it cannot draw pictures. Learn from states.")
        if hasattr(self._task.unwrapped, "mujoco_renderer") and (renderer := working_renderer()):
            os.environ.setdefault("MUJOCO_GL", renderer)
        try:
            picture = np.asarray(self._task.render())
        except self._gymnasium.error.Error as error:
            raise InputError(f"{self._name}: it cannot draw pictures. {error}") from None
        return np.asarray(Image.fromarray(picture).resize((size, size), Image.Resampling.BOX))

    def close(self) -> None:
        self._task.close()
