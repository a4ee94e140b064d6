"""gym-pusht as a goal task with a sparse reward: her train --env pusht_goals:Pose-v0

It needs `pip install gym-pusht "pymunk<7"`. An action moves the pusher's target up to 60 pixels from where it is.
"""

import gymnasium as gym
import numpy as np
from gym_pusht.envs import PushTEnv
from gymnasium import spaces

CORNERS = np.array([-60, 60, 60 + 30j, 15 + 30j, 15 + 120j, -15 + 120j, -15 + 30j, -60 + 30j])  # in the T's own frame
AREA = 6300
SIDES = np.repeat(np.roll(CORNERS, -1) - CORNERS, 4) / 4  # the outline, in 32 pieces
MIDDLES = CORNERS[0] + SIDES.cumsum() - SIDES / 2


class Pose(gym.Env):
    """The goal is the T's position and angle, within 15 pixels and 0.15 radians."""

    metadata = PushTEnv.metadata

    def __init__(self, render_mode=None):
        self.env, self.render_mode = PushTEnv(visualization_width=384, visualization_height=384), render_mode
        pose, state = (spaces.Box(-np.inf, np.inf, (size,), np.float64) for size in (3, 5))
        self.observation_space = spaces.Dict(observation=state, achieved_goal=pose, desired_goal=pose)
        self.action_space = spaces.Box(-60, 60, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.env.reset(seed=seed)[0]
        return self._observe(), {}

    def step(self, action):
        self.state, _, self.covered, _, _ = self.env.step((self.state[:2] + action).clip(0, 512))
        reward = float(self.compute_reward(self.state[2:], self.env.goal_pose, {}))
        return self._observe(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        shift, turn = self._errors(achieved_goal, desired_goal)
        return ((abs(shift) <= 15) & (abs(turn) <= 0.15)) - 1.0

    def render(self):
        return self.env.render()

    def _errors(self, achieved, desired):
        """In the goal's frame, with points as complex numbers."""
        x, y, angle = np.moveaxis(achieved - desired, -1, 0)
        return (x + 1j * y) * np.exp(-1j * desired[..., 2]), np.angle(np.exp(1j * angle))

    def _observe(self):
        return {"observation": self.state, "achieved_goal": self.state[2:], "desired_goal": self.env.goal_pose.copy()}


class Coverage(Pose):
    """Success is the task's own: the T covers 95% of its goal, which ends the episode."""

    def step(self, action):
        seen, reward, *_ = super().step(action)
        return seen, reward, self.covered, False, {"is_success": self.covered}

    def compute_reward(self, achieved_goal, desired_goal, info):
        """Near the goal, the uncovered area is half of what the T's outline sweeps on its way there."""
        shift, turn = self._errors(achieved_goal, desired_goal)
        moves = shift[..., None] + 1j * turn[..., None] * MIDDLES
        return (abs((moves * SIDES.conj()).imag).sum(-1) / 2 < 0.05 * AREA) - 1.0


gym.register("Pose-v0", Pose, max_episode_steps=150)
gym.register("Coverage-v0", Coverage, max_episode_steps=300)
