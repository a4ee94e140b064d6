"""Fetch with its two horizontal controls wired to other directions, for docs/distil.md."""

import functools

import gymnasium as gym
import numpy as np


class Turned(gym.ActionWrapper):
    def __init__(self, env: gym.Env, degrees: float) -> None:
        super().__init__(env)
        cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        self._matrix = np.eye(4)
        self._matrix[:2, :2] = [[cosine, -sine], [sine, cosine]]

    def action(self, action: np.ndarray) -> np.ndarray:
        return (self._matrix @ action).clip(-1, 1).astype(np.float32)


left = functools.partial(Turned, degrees=90)
right = functools.partial(Turned, degrees=-90)
half_left = functools.partial(Turned, degrees=45)
