"""Reach-first exploration, after Relay-HER (Luo et al. 2023).

The same networks also learn to bring the gripper to a point. While exploring, that skill leads the
gripper to the object, so episodes move it from the start. It needs to know where the gripper is in the
observation. Evaluation uses the task's policy alone.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from her.nets.reader import Observations
from her.replay.hindsight import Transitions, goal_rows
from her.replay.store import EpisodeStore

EXTRA_INPUTS = 4  # the offset to the point, and a flag; all 0 for the task itself

_ARRIVED = 0.03  # metres
_OFFSET_SCALE = 0.1
_GUIDED_SHARE = 0.5
_HINDSIGHT_SHARE = 0.8


class ReachFirst:
    def __init__(self, gripper_index: int, observation_size: int, far: float) -> None:
        self._far = far
        self._gripper = slice(gripper_index, gripper_index + 3)
        self._goal_inputs = slice(observation_size, -EXTRA_INPUTS)

    def sample(self, store: EpisodeStore, count: int, rng: np.random.Generator) -> tuple[Transitions, Tensor]:
        """Steps scored for reaching, and their points: where the gripper went later, or the object."""
        draw = store.draw(count, rng)
        now, after = store.read(draw.row), store.read(draw.row + 1)
        later = store.read(goal_rows(draw, "future", rng), self._gripper)
        in_hindsight = store.to_device(rng.random((count, 1)) < _HINDSIGHT_SHARE)
        point = torch.where(in_hindsight, later, now[:, store.columns.achieved])
        missed = (after[:, self._gripper] - point).norm(dim=1) > _ARRIVED
        return Transitions(now, after, -missed.float(), torch.zeros_like(missed)), point

    def aim_(self, inputs: Any, observation: Any, point: Any) -> None:
        """Turns the task's inputs [n, width + EXTRA_INPUTS] into those for reaching `point`."""
        inputs[:, self._goal_inputs] = 0
        inputs[:, -EXTRA_INPUTS:-1] = (point - observation[:, self._gripper]) / _OFFSET_SCALE
        inputs[:, -1] = 1

    def guide(self, inputs: np.ndarray, observations: Observations, rng: np.random.Generator) -> np.ndarray:
        """Widens the inputs, and points some of the grippers that are far from their object at it."""
        observation, position = (observations[k].reshape(len(inputs), -1) for k in ("observation", "achieved_goal"))
        own = np.concatenate([inputs, np.zeros((len(inputs), EXTRA_INPUTS), np.float32)], axis=1)
        reaching = own.copy()
        self.aim_(reaching, observation, position)
        far = np.linalg.norm(position - observation[:, self._gripper], axis=1) > self._far
        return np.where((far & (rng.random(len(inputs)) < _GUIDED_SHARE))[:, None], reaching, own)
