"""Fetch is left-right symmetric, so the mirror image of a stored step is a step that could have happened."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from her.envs.batch import StockEnvs
from her.envs.task import Task
from her.replay.store import Columns

# Places in the observation of a Fetch task with an object.
_Y_POSITIONS = [1, 4]  # of the gripper and the object
_NEGATED = [7, 11, 13, 15, 17, 19, 21]  # y offset, roll and yaw, y speeds, and spins about x and z
_FINGERS, _OTHER_FINGERS = [9, 10, 23, 24], [10, 9, 24, 23]


def applies_to(env: Any) -> bool:
    shapes = env.observation_space["observation"].shape, env.action_space.shape
    return getattr(env.unwrapped, "has_object", False) and shapes == ((25,), (4,))


def holds_under_wrappers(task: Task) -> bool:
    """Whether the wrapped task plays a random episode just as the bare one does."""
    if task.observation_spec.form != "goal" or not applies_to(task.env):
        return False
    with contextlib.closing(StockEnvs(lambda: gym.make(task.env.unwrapped.spec), 1)) as bare:
        (wrapped,) = task.random_episodes(1, min(task.horizon, 20))
        if not all(map(task.env.unwrapped.action_space.contains, wrapped.actions)):
            return False
        (plain,) = task.random_episodes(1, len(wrapped), bare)
    pairs = ((wrapped.observations[key], plain.observations[key]) for key in ("observation", "achieved_goal"))
    return all(ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs)


class Mirror:
    def __init__(self, env: Any, columns: Columns) -> None:
        y_positions = [*_Y_POSITIONS, columns.achieved.start + 1, columns.desired.start + 1]
        self._order = torch.arange(columns.width)
        self._order[_FINGERS] = torch.tensor(_OTHER_FINGERS)
        self._sign, self._offset = torch.ones(columns.width), torch.zeros(columns.width)
        self._sign[[*y_positions, *_NEGATED, columns.action.start + 1]] = -1
        self._offset[y_positions] = 2 * float(env.unwrapped.initial_gripper_xpos[1])

    def reflect_(self, rows: Tensor) -> None:
        """Reflects replay rows [n, width] in the arm's plane."""
        order, sign, offset = (
            part.to(rows.device, non_blocking=True) for part in (self._order, self._sign, self._offset)
        )
        rows.copy_(torch.addcmul(offset, rows[:, order], sign))
