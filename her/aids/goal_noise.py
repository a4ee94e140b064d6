"""A goal strategy that moves each hindsight goal a little, so that the critic also sees near misses."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import NUMERIC_GOALS
from her.agents.hindsight.settings import RELABELS, HindsightSettings
from her.replay.view import GoalStrategy, Replay
from her.settings.fields import setting


class GoalNoise(Aid):
    SWITCH = "goal_noise"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        goal_noise: float = setting(
            0.0,
            "largest Gaussian noise on hindsight goals, in the goal's units",
            low=0,
            measured=True,
            needs=(NUMERIC_GOALS, *RELABELS),
        )

    def wrap_strategy(self, strategy: GoalStrategy) -> GoalStrategy:
        return NoisyGoals(strategy, self.setup.settings.goal_noise)


class NoisyGoals(NamedTuple):
    strategy: GoalStrategy
    noise: float

    def __call__(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
        goals = torch.as_tensor(self.strategy(replay, steps, rng))
        # Each goal has its own scale, so that hits and near misses both stay common in many dimensions.
        scales = self.noise * rng.random((len(goals), 1), np.float32)
        moves = torch.from_numpy(scales * rng.standard_normal(goals.shape, np.float32))
        return goals + moves.to(goals.device, non_blocking=True)
