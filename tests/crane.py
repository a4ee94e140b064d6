"""A hand that can lift an object, without physics."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Crane(gym.Env):
    """Its second action is the gripper's, which holds the object after three steps of closing around it."""

    def __init__(self, closes=1, height=0.2):
        self.closes, self.height = closes, height
        seen = self.reset(seed=0)[0]
        self.observation_space = spaces.Dict({k: spaces.Box(-np.inf, np.inf, v.shape, float) for k, v in seen.items()})
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.object, self.goal = self.np_random.uniform(-0.15, 0.15, (2, 3)) * [1, 1, 0]
        self.hand, self.goal[2], self.closed = np.array([0, 0, 0.1]), self.height, 0
        return self.seen(), {}

    def step(self, action):
        move = 0.04 * action[[3, 0, 2]] * [1, -1, 1]
        around = np.linalg.norm(self.hand - self.object) < 0.02
        self.closed = min(self.closed + 1, 3) if around and action[1] * self.closes > 0.5 else 0
        self.hand = (self.hand + move).clip([-0.3, -0.3, 0], 0.3)
        self.object = self.hand.copy() if self.closed == 3 else self.object * [1, 1, 0]
        reward = float(self.compute_reward(self.object, self.goal, {}))
        return self.seen(), reward, False, False, {"is_success": reward == 0}

    def seen(self):
        state = np.r_[self.hand, self.object, self.closed]
        return {"observation": state, "achieved_goal": self.object.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.05)


for _name, _kwargs in (("", {}), ("Reversed", {"closes": -1}), ("Level", {"height": 0})):
    gym.register(f"Crane{_name}-v0", Crane, max_episode_steps=40, kwargs=_kwargs)
