"""Small tasks with far goals, and with goals of several objects."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toys import Point, goal_space


class Zigzag(Point):
    """A slow point in a square, which two walls cut into three lanes. It starts in the first."""

    def __init__(self, wall=0.2, render_mode=None):
        super().__init__(threshold=0.1, render_mode=render_mode)
        self.walls = np.array([[[-2, -0.35], [0.5, -0.35]], [[-0.5, 0.35], [2, 0.35]]])
        self.walls[:, :, 1] += [-wall / 2, wall / 2]

    def in_wall(self, point):
        return ((self.walls[:, 0] < point) & (point < self.walls[:, 1])).all(1).any()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.array([-0.8, -0.8])
        while self.in_wall(self.goal):
            self.goal = self.np_random.uniform(-0.9, 0.9, 2)
        return self.observe(), {}

    def move(self, action):
        for step in 0.025 * np.diag(action):
            if not self.in_wall(self.position + step):
                self.position = (self.position + step).clip(-1, 1)


class Saturates(Zigzag):
    """An eighth of the actions' range already gives its top speed."""

    def move(self, action):
        super().move(0.4 * (8 * action).clip(-1, 1))


class Sticks(Point):
    """Gentle actions give its top speed along one axis, and do not overcome the friction along the other."""

    def move(self, action):
        pushes = (8 * action[0]).clip(-1, 1), 2 * (action[1] - action[1].clip(-0.3, 0.3))
        self.position = (self.position + 0.012 * np.array(pushes)).clip(-1, 1)


class Pucks(gym.Env):
    """A finger drags any puck that it is on while its third action is positive. All pucks must be near their goals."""

    def __init__(self, count=2, joint=False):
        self.count, self.joint = count, joint
        goal = spaces.Box(-np.inf, np.inf, (2 * count,), np.float64)
        self.observation_space = goal_space(goal, spaces.Box(-np.inf, np.inf, (2 + 4 * count,), np.float64))
        self.action_space = spaces.Box(-1, 1, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.finger = np.zeros(2)
        self.pucks, self.goal = self.np_random.uniform(-0.8, 0.8, (2, self.count, 2))
        self.moves = np.zeros_like(self.pucks)
        return self.observe(), {}

    def step(self, action):
        move = (self.finger + 0.15 * action[:2]).clip(-1, 1) - self.finger
        gaps = np.linalg.norm(self.pucks - self.finger, axis=1)
        self.moves = np.outer((gaps == gaps.min()) & (gaps < 0.2) & (action[2] > 0), move)
        self.finger, self.pucks = self.finger + move, self.pucks + self.moves
        reward = float(self.compute_reward(self.pucks.ravel(), self.goal.ravel(), {}))
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def observe(self):
        observation = np.concatenate([self.finger, np.hstack([self.pucks, self.moves]).ravel()])
        return {"observation": observation, "achieved_goal": self.pucks.flatten(), "desired_goal": self.goal.flatten()}

    def compute_reward(self, achieved, goal, info):
        distances = np.linalg.norm((achieved - goal).reshape(*np.shape(goal)[:-1], self.count, 2), axis=-1)
        return ((np.linalg.norm(distances, axis=-1) if self.joint else distances.max(-1)) < 0.2) - 1.0


class Cart(Pucks):
    """One puck, whose goal has its velocity too. That is as wide as two positions."""

    def __init__(self):
        super().__init__(count=1)
        self.observation_space = goal_space(
            spaces.Box(-np.inf, np.inf, (4,), np.float64), self.observation_space["observation"]
        )

    def step(self, action):
        seen = super().step(action)[0]
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def observe(self):
        seen = super().observe()
        goals = np.append(self.pucks, self.moves), np.append(self.goal, [0, 0])
        return seen | dict(zip(("achieved_goal", "desired_goal"), goals, strict=True))

    def compute_reward(self, achieved, goal, info):
        return (np.linalg.norm(achieved - goal, axis=-1) < 0.2) - 1.0


gym.register("Zigzag-v0", Zigzag, max_episode_steps=400)
gym.register("Saturates-v0", Saturates, max_episode_steps=400)
gym.register("Sticks-v0", Sticks, max_episode_steps=160)
gym.register("Pucks-v0", Pucks, max_episode_steps=60)
gym.register("Cart-v0", Cart, max_episode_steps=30)
