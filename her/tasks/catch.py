"""A small pixel task: move a paddle under a ball that falls at a slant. One frame does not show the slant."""

from typing import Any

import gymnasium as gym
import numpy as np

_SIDE = 12


class Catch(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (_SIDE, _SIDE), np.uint8)
        self.action_space = gym.spaces.Discrete(3)  # left, stay, right
        self.render_mode = render_mode
        self._row = self._column = self._slant = self._paddle = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = 0
        self._paddle = _SIDE // 2
        self._column, self._slant = self.np_random.integers([0, -1], [_SIDE, 2]).tolist()
        return self._picture(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._paddle = min(max(self._paddle + int(action) - 1, 1), _SIDE - 2)
        if not 0 <= self._column + self._slant < _SIDE:
            self._slant = -self._slant
        self._row = self._row + 1
        self._column = self._column + self._slant
        landed = self._row == _SIDE - 1
        caught = landed and abs(self._column - self._paddle) <= 1
        return self._picture(), 2.0 * caught - landed, landed, False, {"is_success": caught}

    def render(self) -> Any:
        return self._picture()[..., None].repeat(16, 0).repeat(16, 1).repeat(3, 2)

    def _picture(self) -> np.ndarray:
        picture = np.zeros((_SIDE, _SIDE), np.uint8)
        picture[-1, self._paddle - 1 : self._paddle + 2] = 160
        picture[self._row, self._column] = 255
        return picture
