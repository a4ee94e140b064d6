"""Soft actor-critic (Haarnoja et al. 2018) with hindsight, twin critics and a tuned temperature."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from her.agents.hindsight.agent import HindsightAgent
from her.agents.hindsight.batches import BatchLayout
from her.agents.hindsight.learner import Learner
from her.agents.hindsight.soft import SoftSettings, soft_actor_loss
from her.engine.context import Context
from her.envs.task import Task
from her.networks.gaussian import squashed_sample
from her.storage import State

PRESETS = "hindsight"


@dataclass(frozen=True)
class Settings(SoftSettings):
    pass


def build(settings: Settings, task: Task, context: Context, saved: State | None = None) -> HindsightAgent:
    return HindsightAgent(settings, task, context, lambda layout: Learner(settings, layout, context), saved, critics=2)


class Learner(Learner):
    def __init__(self, settings: Settings, layout: BatchLayout, context: Context) -> None:
        log_temperature = torch.tensor(math.log(settings.temperature))
        super().__init__(settings, layout, context, [1, 1], 2 * layout.action_size, extra=[log_temperature])
        self._target_entropy = settings.target_entropy * layout.action_size

    def critic_loss(self, batch: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_inputs = batch[:, self.layout.next_inputs]
            next_action, log_density = squashed_sample(self.actor(next_inputs), noise)
            next_value = self.outputs(self.target_critics, next_inputs, next_action).amin(1, True)
            target = self.backed_up(batch, next_value - self.extra[0].exp() * log_density)
        values = self.outputs(self.critics, batch[:, self.layout.inputs], batch[:, self.layout.action])
        return (values - target).square().mean(), values.mean()

    def actor_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        return soft_actor_loss(self, batch, noise, self._target_entropy)

    def value(self, inputs: Tensor, action: Tensor) -> Tensor:
        return self.outputs(self.critics, inputs, action).amin(1, True)
