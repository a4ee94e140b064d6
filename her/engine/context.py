"""Where an algorithm runs."""

import math
from dataclasses import dataclass

import torch

from her.engine.comm import Communicator


@dataclass(frozen=True)
class Context:
    world: Communicator
    learners: int  # the first ranks; if fewer than all, the others only roll out
    device: torch.device
    seed: int
    cuda_graphs: bool = False
    budget: float = math.inf  # the run's steps, summed over ranks
    gpu_sharers: int = 1  # the learners on this rank's GPU

    @property
    def learns(self) -> bool:
        return self.world.rank < self.learners

    @property
    def split(self) -> bool:
        return self.learners < self.world.size

    @property
    def collects(self) -> bool:
        return not (self.split and self.learns)

    @property
    def collectors(self) -> int:
        return self.world.size - self.learners if self.split else self.world.size

    def steps_left(self, steps: int) -> float:
        """Each collecting rank's share of the budget, after this many steps in all."""
        return max((self.budget - steps) / self.collectors, 1)

    def episodes_left(self, steps: int, wanted: int, horizon: int) -> int:
        """How many episodes to play, so as to overshoot the budget by less than one and give every learner some."""
        return math.ceil(min(wanted, max(self.steps_left(steps) / horizon, self.learners / self.collectors)))

    @property
    def group(self) -> Communicator:
        """The ranks that average gradients. Every rank must ask for it once before a learner uses it."""
        return self.world.first(self.learners)
