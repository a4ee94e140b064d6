"""Wrappers as users write them."""

import gymnasium as gym
import numpy as np


class Logged(gym.Wrapper):
    """Changes nothing but the info."""

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"effort": 2.0, "name": "text"}


class Reversed(gym.ActionWrapper):
    def action(self, action):
        return -action


class Swapped(gym.ActionWrapper):
    def action(self, action):
        return np.roll(action, 1)


class Repeated(gym.Wrapper):
    def step(self, action):
        total = 0.0
        for _ in range(2):
            seen, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return seen, total, terminated, truncated, info


class NeedsArgument(gym.Wrapper):
    def __init__(self, env, strength):
        super().__init__(env)


def forgets_to_return(env):
    Logged(env)
