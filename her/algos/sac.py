"""Soft actor-critic (Haarnoja et al. 2018) with hindsight, twin critics and a tuned temperature."""

import torch
from torch import Tensor

from her.agents.hindsight.learner import Batch
from her.agents.hindsight.soft import SoftLearner, SoftSettings
from her.networks.gaussian import squashed_sample


class Sac(SoftLearner):
    capturable = True

    @classmethod
    def count_critics(cls, settings: SoftSettings) -> int:
        return 2

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_action, log_density = squashed_sample(self.actor(batch.next_inputs), batch.noise)
            next_value = self.outputs(self.target_critics, batch.next_inputs, next_action).amin(1, keepdim=True)
            target = self.backed_up(batch, next_value - self.temperature * log_density)
        values = self.outputs(self.critics, batch.inputs, batch.action)
        return (values - target).square().mean(), values.mean()

    def value(self, inputs: Tensor, action: Tensor) -> Tensor:
        return self.outputs(self.critics, inputs, action).amin(1, keepdim=True)
