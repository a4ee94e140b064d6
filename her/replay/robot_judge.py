"""Relabels Fetch and Hand steps in torch, on the learner's device."""

from typing import Any

import torch
from torch import Tensor

from her.envs.robot_rewards import robot_scores


class RobotJudge:
    """For tasks as shipped: their rewards read no info and their episodes never terminate."""

    reads_info = False

    def __init__(self, env: Any) -> None:
        self._env = env

    def __call__(self, achieved: Tensor, goal: Tensor, infos: list[str]) -> tuple[Tensor, None]:
        # In float64, as the task computes, to agree with it at the threshold.
        return robot_scores(torch, self._env, achieved.double(), goal.double())[0], None
