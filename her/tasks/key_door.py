"""Four rooms, a key and a door. The key pays 10; the door, with the key, pays 40 and ends the episode."""

from typing import Any

import gymnasium as gym
import numpy as np

# The agent starts on any "s".
_PLAN = np.array(
    [
        list(row)
        for row in (
            "#################",
            "#sssssss#.......#",
            "#sssssss#.......#",
            "#sssssss#.......#",
            "#sssssss........#",
            "#sssssss#.......#",
            "#sssssss#.......#",
            "#sssssss#.......#",
            "####.#######.####",
            "#.......#.......#",
            "#.......#.......#",
            "#.......#.......#",
            "#...............#",
            "#.......#.......#",
            "#.......#.......#",
            "#D......#......K#",
            "#################",
        )
    ]
)
_MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))  # up, right, down, left
_COLOURS = {"#": (60, 60, 70), "K": (240, 200, 60), "D": (150, 90, 40)}


class KeyDoor(gym.Env):
    """The observation is the column, the row, and whether the agent has the key."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012
    position_indices = (0, 1)

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gym.spaces.Box(*np.array([[1, 1, 0], [15, 15, 1]], np.float32))
        self.action_space = gym.spaces.Discrete(len(_MOVES))
        self.render_mode = render_mode
        self._x = 1
        self._y = 1
        self._has_key = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._y, self._x = self.np_random.choice(np.argwhere(_PLAN == "s")).tolist()
        self._has_key = False
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        dx, dy = _MOVES[action]
        if _PLAN[self._y + dy, self._x + dx] != "#":
            self._x = self._x + dx
            self._y = self._y + dy
        cell = str(_PLAN[self._y, self._x])
        took_key = cell == "K" and not self._has_key
        opened = cell == "D" and self._has_key
        self._has_key |= took_key
        return self._observation(), 10.0 * took_key + 40.0 * opened, opened, False, {"is_success": opened}

    def render(self) -> Any:
        picture = np.full((*_PLAN.shape, 3), 235, np.uint8)
        for cell, colour in _COLOURS.items():
            if not (cell == "K" and self._has_key):
                picture[cell == _PLAN] = colour
        picture[self._y, self._x] = (40, 160, 80) if self._has_key else (50, 100, 220)
        return picture.repeat(16, 0).repeat(16, 1)

    def _observation(self) -> np.ndarray:
        return np.array([self._x, self._y, self._has_key], np.float32)
