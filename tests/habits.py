"""Reaching tasks, each written in an ordinary way that a learner can get wrong."""

import collections

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toys import goal_space


class Glider(gym.Env):
    """A point with inertia, which observes its position and its velocity."""

    def __init__(self, delay=0, noise=0.0, drag=0.5):
        self.delay, self.noise, self.drag = delay, noise, drag
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        seen = self.reset(seed=0)[0]
        state, goal = (spaces.Box(-np.inf, np.inf, seen[key].shape, float) for key in ("observation", "achieved_goal"))
        self.observation_space = goal_space(goal, state)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.7, 0.7, (2, 2))
        self.heading = self.np_random.uniform(0, 360)
        self.velocity, self.held = np.zeros(2), 0
        self.pending = collections.deque([np.zeros(2)] * self.delay)
        return self.observe(), {}

    def step(self, action):
        self.pending.append(np.array(action))
        self.velocity = (1 - self.drag) * self.velocity + 0.15 * self.drag * self.pending.popleft()
        self.position = (self.position + self.velocity).clip(-1, 1)
        self.held = self.held + 1 if self.near(self.position, self.goal) else 0
        info = self.describe()
        return self.observe(), self.pay(info), bool(self.ends(info)), False, info

    def state(self):
        return np.concatenate([self.position, self.velocity])

    def observe(self):
        state, place = (self.np_random.normal(one, self.noise) for one in (self.state(), self.position))
        return {"observation": state, "achieved_goal": place, "desired_goal": self.goal.copy()}

    def describe(self):
        return {"is_success": self.held > 0}

    def pay(self, info):
        return float(self.compute_reward(self.position, self.goal, info))

    def ends(self, info):
        return False

    def near(self, achieved, goal):
        return np.linalg.norm(achieved[..., :2] - goal[..., :2], axis=-1) < 0.12

    def compute_reward(self, achieved, goal, info):
        return self.near(achieved, goal) - 1.0


class NoVelocity(Glider):
    def state(self):
        return self.position


class Padded(Glider):
    """Its observation ends with a zero, a constant, and a locked joint that jitters."""

    def state(self):
        return np.concatenate([super().state(), [0, 7.3, self.np_random.normal(0, 1e-20)]])


class Wide(Glider):
    def state(self):
        return np.concatenate([super().state(), self.np_random.normal(size=2000)])


class ShowsGoal(Glider):
    def state(self):
        return np.concatenate([super().state(), self.goal - self.position])


class GoalsElsewhere(Glider):
    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.goal = self.goal + 5
        return self.observe(), {}


class Jammed(Glider):
    def step(self, action):
        self.position[1] = 0.1
        return super().step(action * [1, 0])

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.position[1] = 0.1
        return self.observe(), {}


class GoalsInOtherUnits(Glider):
    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.goal = self.goal * 100
        return self.observe(), {}


class NeverFlags(Glider):
    def describe(self):
        return {"is_success": False}


class IgnoresHeading(Glider):
    def observe(self):
        goals = {"achieved_goal": np.append(self.position, self.heading), "desired_goal": np.append(self.goal, 0)}
        return super().observe() | goals


class Falls(Glider):
    """Touching a wall ends the episode. `fine` is what that costs beside the step."""

    def __init__(self, fine=0.0):
        self.fine = fine
        super().__init__()

    def ends(self, info):
        return np.abs(self.position).max() >= 1

    def pay(self, info):
        return super().pay(info) - self.fine * self.ends(info)


class EndsAtItsLimit(Glider):
    """It reports its time limit as a termination."""

    def reset(self, **kwargs):
        self.time = 0
        return super().reset(**kwargs)

    def ends(self, info):
        self.time += 1
        return self.time == 25


class Holds(Glider):
    """Three steps in a row at the goal end the episode."""

    def describe(self):
        return {"is_success": self.held >= 3, "held": self.held}

    def ends(self, info):
        return self.held >= 3

    def near(self, achieved, goal):
        return np.linalg.norm(achieved - goal, axis=-1) < 0.25


class HoldsAndFlagsAtOnce(Holds):
    def describe(self):
        return {"is_success": self.held > 0}


class HoldsWithMethod(Holds):
    def compute_terminated(self, achieved, goal, info):
        return bool(self.near(achieved, goal) and info["held"] >= 3)


class HoldsWithLooseMethod(Holds):
    def compute_terminated(self, achieved, goal, info):
        return bool(self.near(achieved, goal))


class PaysForHolding(Holds):
    def compute_reward(self, achieved, goal, info):
        return (self.near(achieved, goal) & (info["held"] >= 3)) - 1.0


class PaysOnlyWhenSlow(Glider):
    """Its reward also needs an entry of info, but one that no goal changes."""

    def describe(self):
        return super().describe() | {"slow": bool(np.linalg.norm(self.velocity) < 0.03)}

    def compute_reward(self, achieved, goal, info):
        return (self.near(achieved, goal) & info["slow"]) - 1.0


SHAPES = {
    "distance": lambda distance: -distance,
    "squared": lambda distance: -1000 * distance**2,
    "bell": lambda distance: np.exp(-3 * distance),
    "offset": lambda distance: 500 - distance,
}


class Graded(Glider):
    def __init__(self, shape="distance", stops=False):
        self.shape, self.stops = shape, stops
        super().__init__()

    def ends(self, info):
        return self.stops and info["is_success"]

    def compute_reward(self, achieved, goal, info):
        return SHAPES[self.shape](np.linalg.norm(achieved - goal, axis=-1))


for _task in [value for value in list(vars().values()) if isinstance(value, type) and issubclass(value, Glider)]:
    gym.register(f"{_task.__name__}-v0", _task, max_episode_steps=25)
