"""Tasks as users have them. Each is the toy point with one habit."""

import ctypes
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from toys import Point, goal_space


class OneBody(Point):
    """Every instance moves the same point."""

    body = [None]
    position = property(lambda self: self.body[0], lambda self, value: self.body.__setitem__(0, value))


class Exclusive(Point):
    """It holds a port until it is closed."""

    open = False

    def __init__(self, render_mode=None):
        if Exclusive.open:
            raise OSError("the port is taken")
        Exclusive.open = True
        super().__init__(render_mode=render_mode)

    def close(self):
        Exclusive.open = False


class Polarity(Point):
    """A further key says which way the motors turn, beside a text that no network can take."""

    def __init__(self):
        super().__init__()
        more = {"motors": spaces.Dict(reversed=spaces.Discrete(2)), "mission": spaces.Text(5)}
        self.observation_space = spaces.Dict(dict(self.observation_space) | more)

    def observe(self):
        if self.time == 0:
            self.reversed = int(self.np_random.integers(2))
        return super().observe() | {"motors": {"reversed": self.reversed}, "mission": "go"}

    def move(self, action):
        super().move(-action if self.reversed else action)


class NestedGoals(Point):
    def __init__(self):
        super().__init__()
        number = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = goal_space(spaces.Dict(x=number, rest=spaces.Tuple([number])))

    def observe(self):
        return {key: {"x": value[:1], "rest": (value[1:],)} for key, value in super().observe().items()}

    def compute_reward(self, achieved, goal, info):
        if isinstance(goal, dict):
            achieved, goal = (np.concatenate([one["x"], *one["rest"]], -1) for one in (achieved, goal))
        return super().compute_reward(achieved, goal, info)


class GoalsOnly(Point):
    def __init__(self):
        super().__init__()
        self.observation_space["observation"] = spaces.Box(0, 1, (0,))

    def observe(self):
        return super().observe() | {"observation": np.zeros(0)}


class InTorch(Point):
    def observe(self):
        return {key: torch.tensor(value, requires_grad=True) for key, value in super().observe().items()}

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, torch.tensor([reward]), *rest

    def compute_reward(self, achieved, goal, info):
        if achieved is self.position:
            return super().compute_reward(achieved, goal, info)
        return (torch.linalg.norm(achieved - goal, dim=-1) < self.threshold).float() - 1


class Tiny(Point):
    """In units 100,000 times too large, with a dense reward in them."""

    def observe(self):
        return {key: 1e-5 * value for key, value in super().observe().items()}

    def compute_reward(self, achieved, goal, info):
        return -np.linalg.norm(achieved - goal, axis=-1) * (1e-5 if achieved is self.position else 1)


class ReadsInfoRarely(Point):
    def describe(self):
        return {"cost": 0.25}

    def compute_reward(self, achieved, goal, info):
        return -info["cost"] if 0.002 < np.linalg.norm(achieved - goal) < 0.02 else self.reached(achieved, goal) - 1.0


class Rooms(Point):
    """Nine rooms in a square, numbered in no order."""

    numbers = np.array([[7, 2, 5], [0, 8, 3], [4, 6, 1]]) + 10

    def __init__(self):
        super().__init__(threshold=0.5)
        self.observation_space, self.action_space = goal_space(spaces.Discrete(9, start=10)), spaces.Discrete(5)

    def move(self, action):
        self.position = (self.position + np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])[action]).clip(0, 2)

    def observe(self):
        if self.time == 0:
            self.position, self.goal = self.np_random.integers(3, size=(2, 2))
        return {key: int(self.numbers[tuple(cell)]) for key, cell in super().observe().items()}

    def compute_reward(self, achieved, goal, info):
        return super().compute_reward(achieved, goal, info) if achieved is self.position else (achieved == goal) - 1.0


class OldReset(Point):
    def reset(self):
        return super().reset()[0]


class OldStep(Point):
    def step(self, action):
        seen, reward, ended, _, info = super().step(action)
        return seen, reward, ended, info


class DropsSeed(Point):
    def __init__(self):
        super().__init__()
        self.np_random = np.random.default_rng(1)

    def reset(self, *, seed=None, options=None):
        return super().reset()


class PrivateGenerator(Point):
    def __init__(self):
        super().__init__()
        self.own = np.random.default_rng(1)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(self.own.integers(2**31)))


class NewGoalAtOnce(Point):
    """On success it switches goals, and the observation shows that a step later."""

    def step(self, action):
        seen, reward, *ends, info = super().step(action)
        if info["is_success"]:
            self.goal = self.np_random.uniform(-0.8, 0.8, 2)
        return seen, reward, *ends, info


class Misbehaves(Point):
    """In its 30th episode."""

    def __init__(self, how):
        super().__init__()
        self.how, self.episodes = how, 0

    def move(self, action):
        self.episodes += self.time == 1
        if self.how == "print":
            ctypes.CDLL(None).puts(b"chatter from C")
        elif self.episodes >= 30 and self.how == "exit":
            sys.exit()
        elif self.episodes >= 30 and self.how == "pipe":
            raise BrokenPipeError
        elif self.episodes >= 30:
            print("HANGING", file=sys.stderr, flush=True)
            time.sleep(1000)
        super().move(action)


for _task in [value for value in list(vars().values()) if isinstance(value, type) and value.__module__ == __name__]:
    gym.register(f"{_task.__name__}-v0", _task, max_episode_steps=12)
gym.register("ThreeFrames-v0", lambda: gym.wrappers.FrameStackObservation(Point(), 3), max_episode_steps=12)
