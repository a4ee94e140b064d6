"""Small goal tasks, each with one of the habits that users' own tasks have."""

import os
import signal
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def goal_space(goal, observation=None):
    return spaces.Dict(observation=observation or goal, achieved_goal=goal, desired_goal=goal)


class Point(gym.Env):
    """A point that moves up to 0.2 a step towards a goal, with rewards of -1 and 0."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    flag = "is_success"

    def __init__(self, size=2, threshold=0.15, render_mode=None):
        self.size, self.threshold, self.render_mode = size, threshold, render_mode
        self.observation_space = goal_space(spaces.Box(-np.inf, np.inf, (size,), np.float64))
        self.action_space = spaces.Box(-1, 1, (size,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.8, 0.8, (2, self.size))
        self.over, self.time = False, 0
        return self.observe(), {}

    def step(self, action):
        assert not self.over, "stepped past the end"
        assert self.action_space.contains(action), action
        self.time += 1
        self.move(action)
        info = self.describe()
        reward = float(self.compute_reward(self.position, self.goal, info))
        if self.flag:
            info[self.flag] = bool(self.reached(self.position, self.goal))
        self.over = bool(self.ends())
        return self.observe(), reward, self.over, False, info

    def move(self, action):
        self.position = (self.position + 0.2 * action).clip(-1, 1)

    def describe(self):
        return {}

    def ends(self):
        return False

    def observe(self):
        return {
            "observation": self.position.copy(),
            "achieved_goal": self.position.copy(),
            "desired_goal": self.goal.copy(),
        }

    def reached(self, achieved, goal):
        return np.linalg.norm(achieved - goal, axis=-1) < self.threshold

    def compute_reward(self, achieved, goal, info):
        return self.reached(achieved, goal) - 1.0

    def render(self):
        frame = np.zeros((33, 47, 3), np.uint8)
        frame[:, : int((self.position[0] + 1) * 23)] = 255
        return frame


class LopsidedActions(Point):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(np.float32([0, -1]), np.float32([5, 1]))

    def move(self, action):
        super().move(np.array([action[0] / 2.5 - 1, action[1]]))


class ZeroOne(Point):
    def compute_reward(self, achieved, goal, info):
        return self.reached(achieved, goal) * 1.0


class Dense(Point):
    def compute_reward(self, achieved, goal, info):
        return -3 * np.linalg.norm(achieved - goal, axis=-1)


class EndsEarly(Point):
    """Ends at its goal, and fails past x = 0.9."""

    def ends(self):
        return self.reached(self.position, self.goal) or self.position[0] > 0.9


class EndsEarlyWithoutFlag(EndsEarly):
    flag = None


class EndsEarlyDense(Dense, EndsEarly):
    def compute_terminated(self, achieved, goal, info):
        return bool(np.linalg.norm(achieved - goal) < self.threshold)  # one scalar, even for a batch


class EndsOnFailureOnly(Point):
    def ends(self):
        return self.position[0] > 0.9


class OneStep(Point):
    def move(self, action):
        self.position = action.astype(float)

    def ends(self):
        return True


class Collides(Point):
    """A cost that only some steps' info mentions, in a dict that the task reuses."""

    def describe(self):
        self.info = getattr(self, "info", {})
        self.info.clear()
        self.info["handle"] = self
        if self.position[0] > 0.5:
            self.info["contact"] = {"force": np.array([2.0, 3.0])}
        return self.info

    def compute_reward(self, achieved, goal, info):
        cost = info["contact"]["force"].sum() if "contact" in info else 0
        return super().compute_reward(achieved, goal, info) - cost


class CollidesInBatches(Point):
    def describe(self):
        return {"cost": 5.0 * (self.position[0] > 0.5)}

    def compute_reward(self, achieved, goal, info):
        cost = info["cost"] if isinstance(info, dict) else np.array([one["cost"] for one in info])
        return super().compute_reward(achieved, goal, info) - cost


class Asymmetric(Point):
    def reached(self, achieved, goal):
        return (achieved >= goal).all(axis=-1)


class OneRowOnly(Point):
    def compute_reward(self, achieved, goal, info):
        return 0.0 if self.reached(achieved, goal) else -1.0


class WrongOnBatch(Point):
    def compute_reward(self, achieved, goal, info):
        return np.full(achieved.shape[:-1], (np.linalg.norm(achieved - goal) < self.threshold) - 1.0)


class ReadsSuccessFlag(Point):
    def describe(self):
        return {"is_success": bool(self.reached(self.position, self.goal))}

    def compute_reward(self, achieved, goal, info):
        return info["is_success"] - 1.0


class MovingGoal(Point):
    """The goal jumps every third step, and the arrays handed out are always the same ones."""

    def reset(self, **options):
        self.seen = {key: np.zeros(2) for key in self.observation_space}
        return super().reset(**options)

    def observe(self):
        if self.time % 3 == 2:
            self.goal = self.np_random.uniform(-0.8, 0.8, 2)
        for key, value in super().observe().items():
            self.seen[key][:] = value
        return self.seen


class GlobalRandom(Point):
    def move(self, action):
        super().move(action + np.random.normal(0, 0.1, 2))


class MatrixShaped(Point):
    def __init__(self):
        super().__init__(size=4, threshold=0.4)
        self.observation_space = goal_space(spaces.Box(-1, 1, (2, 2), np.float64))
        self.action_space = spaces.Box(-1, 1, (2, 2), np.float64)

    def move(self, action):
        super().move(action.ravel())

    def observe(self):
        return {key: value.reshape(2, 2) for key, value in super().observe().items()}

    def reached(self, achieved, goal):
        flat = achieved.shape[:-2] if achieved.shape[-2:] == (2, 2) else ()
        return super().reached(achieved.reshape(*flat, 4), goal.reshape(*flat, 4))


class FlagIsSuccess(Point):
    flag = "success"


class NoFlag(Point):
    flag = None


class Crashes(Point):
    """step adds a penalty that compute_reward does not know of."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 5.0 * (self.position[0] > 0.5), *rest


class NoisySensor(Point):
    def observe(self):
        return super().observe() | {"achieved_goal": self.position + self.np_random.normal(0, 0.02, 2)}


class NoisySensorEndsEarly(NoisySensor, EndsEarly):
    pass


class Shaped(Point):
    """step pays for progress towards the goal, and compute_reward does not."""

    def step(self, action):
        before = np.linalg.norm(self.position - self.goal)
        observation, reward, *rest = super().step(action)
        return observation, reward + before - np.linalg.norm(self.position - self.goal), *rest


class WiderThreshold(Point):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, (np.linalg.norm(self.position - self.goal) < 0.4) - 1.0, *rest


class Faulty(Point):
    """Goes wrong on one rank, in the given episode of one copy."""

    def __init__(self, fault, rank=0, episode=10):
        super().__init__()
        self.fault, self.episodes_left = fault, episode
        self.armed = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0) == rank

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.episodes_left -= self.time == 1
        if self.armed and self.episodes_left <= 0:
            print("FAULT", file=sys.stderr, flush=True)
            if self.fault == "raise":
                raise RuntimeError("the gripper fell off")
            if self.fault == "exit":
                sys.exit(0)
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "reward":
                reward = np.inf
            else:
                observation[self.fault][0] = np.nan
        return observation, reward, *rest


for _task in [value for value in list(vars().values()) if isinstance(value, type) and issubclass(value, Point)]:
    gym.register(f"{_task.__name__}-v0", _task, max_episode_steps=12)
