"""A puck on ice, driven by two thrusters, must stop at a goal and keep off the walls."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Puck(gym.Env):
    def __init__(self, tolerance=0.1):
        self.tolerance = tolerance
        place = spaces.Box(-1, 1, (2,), np.float64)
        state = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.observation_space = spaces.Dict(observation=state, achieved_goal=place, desired_goal=place)
        self.action_space = spaces.Box(-2, 2, (2,), np.float32)  # newtons; any finite box works

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.7, 0.7, (2, 2))
        self.velocity = np.zeros(2)
        return self._observe(), {}

    def step(self, action):
        self.velocity = 0.5 * self.velocity + 0.05 * action
        free = self.position + self.velocity
        self.position = free.clip(-1, 1)
        info = {"hit_wall": bool((free != self.position).any())}
        info["is_success"] = bool(np.linalg.norm(self.position - self.goal) < self.tolerance)
        reward = float(self.compute_reward(self.position, self.goal, info))
        return self._observe(), reward, False, False, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        """For one step, or for n: goals [n, 2] and an array of n infos."""
        missed = np.linalg.norm(achieved_goal - desired_goal, axis=-1) >= self.tolerance
        hit_wall = info["hit_wall"] if isinstance(info, dict) else np.array([one["hit_wall"] for one in info])
        return -1.0 * missed - 0.5 * hit_wall

    def _observe(self):
        state = np.concatenate([self.position, self.velocity])
        return {"observation": state, "achieved_goal": self.position, "desired_goal": self.goal}


gym.register("Puck-v0", Puck, max_episode_steps=25)
