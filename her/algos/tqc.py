"""Truncated quantile critics (Kuznetsov et al. 2020) with hindsight: SAC's actor, distributional critics."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from her.agents.hindsight.agent import HindsightAgent
from her.agents.hindsight.batches import BatchLayout
from her.agents.hindsight.learner import Learner
from her.agents.hindsight.soft import SoftSettings, soft_actor_loss
from her.engine.context import Context
from her.envs.task import Task
from her.errors import InputError
from her.networks.distributional import quantile_loss
from her.networks.gaussian import squashed_sample
from her.settings import setting
from her.storage import State

PRESETS = "hindsight"


@dataclass(frozen=True)
class Settings(SoftSettings):
    critics: int = setting(2, "tqc: number of critics", low=1, high=10)
    quantiles: int = setting(15, "tqc: quantiles of the return that each critic predicts", low=1, high=100)
    dropped_quantiles: int = setting(1, "tqc: highest target quantiles to drop, for each critic", low=0)

    def for_task(self, task: Task) -> Self:
        if self.dropped_quantiles >= self.quantiles:
            raise InputError(f"dropped_quantiles must be below quantiles ({self.quantiles}).")
        return super().for_task(task)


def build(settings: Settings, task: Task, context: Context, saved: State | None = None) -> HindsightAgent:
    return HindsightAgent(
        settings, task, context, lambda layout: Learner(settings, layout, context), saved, settings.critics
    )


class Learner(Learner):
    def __init__(self, settings: Settings, layout: BatchLayout, context: Context) -> None:
        count, log_temperature = settings.quantiles, torch.tensor(math.log(settings.temperature))
        super().__init__(
            settings, layout, context, [count] * settings.critics, 2 * layout.action_size, [log_temperature]
        )
        self._target_entropy = settings.target_entropy * layout.action_size
        self._levels = ((torch.arange(count, device=context.device) + 0.5) / count).repeat(settings.critics)
        self._saved_names = (count - settings.dropped_quantiles) * settings.critics

    def critic_loss(self, batch: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_inputs = batch[:, self.layout.next_inputs]
            next_action, log_density = squashed_sample(self.actor(next_inputs), noise)
            pooled = self.outputs(self.target_critics, next_inputs, next_action).sort(1).values
            targets = self.backed_up(batch, pooled[:, : self._saved_names] - self.extra[0].exp() * log_density)
        values = self.outputs(self.critics, batch[:, self.layout.inputs], batch[:, self.layout.action])
        return quantile_loss(values, self._levels, targets), values.mean()

    def actor_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        return soft_actor_loss(self, batch, noise, self._target_entropy)

    def value(self, inputs: Tensor, action: Tensor) -> Tensor:
        return self.outputs(self.critics, inputs, action).mean(1, True)
