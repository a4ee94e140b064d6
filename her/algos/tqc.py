"""Truncated quantile critics (Kuznetsov et al. 2020) with hindsight: SAC's actor, distributional critics."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from her.agents.hindsight.learner import Batch
from her.agents.hindsight.soft import SoftLearner, SoftSettings
from her.envs.task import Task
from her.errors import InputError
from her.networks.distributional import quantile_loss
from her.networks.gaussian import squashed_sample
from her.settings.fields import setting


class Tqc(SoftLearner):
    capturable = True

    @dataclass(frozen=True)
    class Settings(SoftSettings):
        critics: int = setting(2, "number of critics", low=1, high=10)
        quantiles: int = setting(15, "quantiles of the return that each critic predicts", low=1, high=100)
        dropped_quantiles: int = setting(1, "highest target quantiles to drop, for each critic", low=0)

        def for_task(self, task: Task) -> Self:
            if self.dropped_quantiles >= self.quantiles:
                raise InputError(f"dropped_quantiles must be below quantiles ({self.quantiles}).")
            return super().for_task(task)

    @classmethod
    def count_critics(cls, settings: Settings) -> int:
        return settings.critics

    @classmethod
    def count_outputs(cls, settings: Settings) -> int:
        return settings.quantiles

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        count = self.settings.quantiles
        critics = self.settings.critics
        with torch.no_grad():
            next_action, log_density = squashed_sample(self.actor(batch.next_inputs), batch.noise)
            pooled = self.outputs(self.target_critics, batch.next_inputs, next_action).sort(1).values
            kept = pooled[:, : (count - self.settings.dropped_quantiles) * critics]
            targets = self.backed_up(batch, kept - self.temperature * log_density)
        values = self.outputs(self.critics, batch.inputs, batch.action)
        levels = ((torch.arange(count, device=self.device) + 0.5) / count).repeat(critics)
        return quantile_loss(values, levels, targets), values.mean()

    def value(self, inputs: Tensor, action: Tensor) -> Tensor:
        return self.outputs(self.critics, inputs, action).mean(1, keepdim=True)
