"""What every planner has."""

from typing import Any

import numpy as np

from her.goals.point import GOAL_KEYS, Reading
from her.user_code.portable import Portable


class Planner(Portable):
    """A subclass is a frozen dataclass. Its fields are saved with the policy."""

    memory_size = 0  # the numbers that it keeps for each episode

    def plan(self, xp: Any, reading: Reading, memory: Any) -> tuple[Any, Any]:
        """The goals to head for, and the memory [n, memory_size] for the next step. That starts as zeros."""
        raise NotImplementedError

    def route(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """For pictures: the goals [k, size] that it would lead through from one start, if it knows them."""

    def lead(self, xp: Any, observations: dict[str, Any], memory: Any) -> tuple[dict[str, Any], Any]:
        """The observations with its own goals in place of the desired ones, and the next memory."""
        observation, achieved, desired = (observations[key].reshape(memory.shape[0], -1) for key in GOAL_KEYS)
        goals, memory = self.plan(xp, Reading(observation, achieved, desired), memory)
        return observations | {"desired_goal": goals.reshape(observations["desired_goal"].shape)}, memory
