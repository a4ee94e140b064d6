"""Steps Fetch and Hand tasks on MuJoCo's own calls, with everything around the physics vectorised.

One stock environment lends its model and its reset, and each copy is an `MjData`. `mujoco.batch` is no
faster on one thread, and MuJoCo 3.11 lacks it. The physics evicts NumPy from the caches, so every NumPy
call here is dear. The arithmetic follows the stock code's order: contacts amplify a last-bit difference.
"""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.engine.stepping import Step
from her.policies.observations import Observations
from her.robots import stability, upstream
from her.robots.robot import Robot


class Simulator:
    width = 25

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._env = env = robot.env
        self._model = model = env.model
        self._copies: list[Any] = []
        self._views: list[list[np.ndarray]] = []
        self._goals = np.empty(0)
        self._never = np.zeros(self.width, bool)
        # Where each field lies in a copy's row of `_gather`.
        shapes = {"qpos": (model.nq,), "qvel": (model.nv,), "site_xpos": (model.nsite, 3)}
        shapes["sensordata"] = (model.nsensordata,)
        ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
        places = np.split(np.arange(ends[-1]), ends[:-1])
        self._at = {name: part.reshape(shapes[name]) for name, part in zip(shapes, places, strict=True)}
        joints = [joint for joint in map(model.joint, range(model.njnt)) if joint.name.startswith("robot")]
        self._robot_qpos = self._at["qpos"][[joint.qposadr[0] for joint in joints]]
        self._robot_qvel = self._at["qvel"][[joint.dofadr[0] for joint in joints]]

    def reset(self, seeds: Sequence[int]) -> Observations:
        while len(self._copies) < len(seeds):
            self._copies.append(mujoco.MjData(self._model))
            self._views.append([getattr(self._copies[-1], name).reshape(-1) for name in self._at])
        goals = []
        for data, seed in zip(self._copies, seeds, strict=False):
            self._env.data = data
            upstream.forget_last_episode(self._env)
            goals.append(self._env.reset(seed=seed)[0]["desired_goal"])
        self._goals = np.array(goals)
        observation, achieved = self._observe(list(range(len(seeds))))
        return {"observation": observation, "achieved_goal": achieved, "desired_goal": self._goals}

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        """The actions must lie in [-1, 1]."""
        numbers = copies.tolist()
        self._advance([self._copies[number] for number in numbers], actions)
        observation, achieved = self._observe(numbers)
        goals = self._goals.take(copies, 0)
        never = self._never[: len(numbers)]
        rewards, success = self._robot.scores(np, achieved, goals)
        observations = {"observation": observation, "achieved_goal": achieved, "desired_goal": goals}
        return Step(observations, rewards, never, never, success.astype(float))

    def unstable(self, copy: int) -> bool:
        return stability.take_warnings(self._copies[copy])

    def _gather(self, numbers: list[int], places: np.ndarray) -> np.ndarray:
        views = [view for number in numbers for view in self._views[number]]
        return np.concatenate(views).reshape(len(numbers), -1).take(places, 1)

    def _advance(self, copies: list[Any], actions: np.ndarray) -> None:
        raise NotImplementedError

    def _observe(self, numbers: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Observations and achieved goals."""
        raise NotImplementedError
