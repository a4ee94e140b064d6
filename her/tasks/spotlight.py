"""A small goal task on pixels alone: move a spot of light to where the goal's picture shows it."""

from typing import Any

import gymnasium as gym
import numpy as np

_SIDE = 24
_MARGIN = 3.0  # lengths are in pixels
_RADIUS = 1.5
_STRIDE = 2.0
_THRESHOLD = 1.5
_PIXELS = np.arange(_SIDE)


class Spotlight(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        picture = gym.spaces.Box(0, 255, (_SIDE, _SIDE), np.uint8)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(dict.fromkeys(keys, picture))
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.render_mode = render_mode
        self._spot = np.zeros(2)
        self._goal = _drawn(self._spot)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._spot, goal = self.np_random.uniform(_MARGIN, _SIDE - 1 - _MARGIN, (2, 2))
        self._goal = _drawn(goal)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._spot = (self._spot + _STRIDE * np.clip(action, -1, 1)).clip(_MARGIN, _SIDE - 1 - _MARGIN)
        observation = self._observation()
        reward = float(self.compute_reward(observation["achieved_goal"], self._goal, {}))
        return observation, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (np.linalg.norm(_centre(achieved_goal) - _centre(desired_goal), axis=-1) < _THRESHOLD) - 1.0

    def render(self) -> Any:
        spot = _drawn(self._spot)
        return np.stack([np.maximum(spot, self._goal), spot, spot], 2).repeat(8, 0).repeat(8, 1)

    def _observation(self) -> dict[str, np.ndarray]:
        picture = _drawn(self._spot)
        return {"observation": picture, "achieved_goal": picture.copy(), "desired_goal": self._goal.copy()}


def _drawn(centre: np.ndarray) -> np.ndarray:
    rows, columns = np.exp(-0.5 * ((_PIXELS - centre[:, None]) / _RADIUS) ** 2)
    return (255 * np.outer(rows, columns)).astype(np.uint8)


def _centre(pictures: np.ndarray) -> np.ndarray:
    """[..., 2], the centre of the light."""
    profiles = np.stack([pictures.sum(-1), pictures.sum(-2)], -2)
    return profiles @ _PIXELS / np.maximum(profiles.sum(-1), 1)
