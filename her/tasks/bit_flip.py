"""Bit flipping (Andrychowicz et al. 2017): turn a random row of bits into another, one flip a step."""

from typing import Any

import gymnasium as gym
import numpy as np

from her.errors import InputError
from her.goals.point import GOAL_KEYS


class BitFlip(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, n_bits: int = 10, render_mode: str | None = None) -> None:
        if not isinstance(n_bits, int) or n_bits < 1:
            raise InputError(f"n_bits must be a whole number, at least 1, not {n_bits!r}.")
        self.observation_space = gym.spaces.Dict({key: gym.spaces.MultiBinary(n_bits) for key in GOAL_KEYS})
        self.action_space = gym.spaces.Discrete(n_bits)
        self.render_mode = render_mode
        self._bits = self._goal = np.zeros(n_bits, np.int8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._goal = self._bits
        while (self._bits == self._goal).all():
            self._bits, self._goal = self.np_random.integers(2, size=(2, len(self._bits)), dtype=np.int8)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._bits[action] ^= 1
        equal = bool((self._bits == self._goal).all())
        return self._observation(), equal - 1.0, equal, False, {"is_success": equal}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def render(self) -> Any:
        """The goal above the bits."""
        cells = np.array([(40, 40, 48), (240, 200, 60)], np.uint8)[np.stack([self._goal, self._bits])]
        return cells.repeat(16, 0).repeat(16, 1)

    def _observation(self) -> dict[str, np.ndarray]:
        return {"observation": self._bits.copy(), "achieved_goal": self._bits.copy(), "desired_goal": self._goal.copy()}


def with_time_limit(n_bits: int = 10, render_mode: str | None = None) -> gym.Env:
    """One step for each bit."""
    return gym.wrappers.TimeLimit(BitFlip(n_bits, render_mode), n_bits)
