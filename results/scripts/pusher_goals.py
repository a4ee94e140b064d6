"""Gymnasium's Pusher as a goal task: her train --env pusher_goals:Pusher-v0"""

import gymnasium as gym
import numpy as np

RADIUS = 0.08  # of the goal's disc in Pusher's model


class PusherGoals(gym.Wrapper):
    """Gymnasium's Pusher, a seven-joint arm driven by torques, with a sparse reward for the cylinder's place."""

    def __init__(self) -> None:
        super().__init__(gym.make("Pusher-v5").unwrapped)
        state, place = (gym.spaces.Box(-np.inf, np.inf, (size,), np.float64) for size in (20, 2))
        self.observation_space = gym.spaces.Dict(observation=state, achieved_goal=place, desired_goal=place)

    def reset(self, **options: object) -> tuple:
        return self._split(self.env.reset(**options)[0]), {}

    def step(self, action: np.ndarray) -> tuple:
        seen = self._split(self.env.step(action)[0])
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: dict) -> np.ndarray:
        return (np.linalg.norm(achieved - desired, axis=-1) <= RADIUS) - 1.0

    def _split(self, seen: np.ndarray) -> dict:
        return {"observation": seen[:20], "achieved_goal": seen[17:19], "desired_goal": seen[20:22]}


gym.register("Pusher-v0", lambda: PusherGoals(), max_episode_steps=100)
