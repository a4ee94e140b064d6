"""Fetch tasks that give away nothing of what they are, to measure the probe on. The physics is unchanged."""

import gymnasium as gym
import numpy as np

import her

# Fetch's observation in blocks, shuffled: the gripper's position comes fifth.
BLOCKS = [(14, 17), (6, 9), (23, 25), (11, 14), (0, 3), (20, 23), (9, 11), (3, 6), (17, 20)]
ORDER = [column for block in BLOCKS for column in range(*block)]
ANGLES = [11, 12, 13, 17, 18, 19]


class Disguised(gym.Env):
    """Multiplies the observation by a matrix, and the goals by a number."""

    def __init__(self, task: str, matrix: np.ndarray, unit: float) -> None:
        self._env = her.make_env(task).unwrapped
        self._matrix = matrix
        self._unit = unit
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        seen, info = self._env.reset(seed=seed)
        return self._disguised(seen), info

    def step(self, action: np.ndarray) -> tuple:
        seen, *rest = self._env.step(action)
        return self._disguised(seen), *rest

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: dict) -> np.ndarray:
        return self._env.compute_reward(achieved / self._unit, desired / self._unit, info)

    def _disguised(self, seen: dict) -> dict:
        goals = {key: self._unit * seen[key] for key in ("achieved_goal", "desired_goal")}
        return goals | {"observation": seen["observation"] @ self._matrix}


def in_centimetres(task: str) -> Disguised:
    units = np.where(np.isin(range(25), ANGLES), 1.0, 100.0)
    return Disguised(task, np.diag(units)[:, ORDER], 100.0)


def rotated(task: str) -> Disguised:
    return Disguised(task, np.linalg.qr(np.random.default_rng(0).normal(size=(25, 25)))[0], 1.0)


gym.register("ShuffledPush-v0", lambda: in_centimetres("FetchPush-v4"), max_episode_steps=50)
gym.register("ShuffledPickAndPlace-v0", lambda: in_centimetres("FetchPickAndPlace-v4"), max_episode_steps=50)
gym.register("RotatedPush-v0", lambda: rotated("FetchPush-v4"), max_episode_steps=50)
