"""TD3 (Fujimoto et al. 2018) with hindsight: twin critics, a smoothed target action and a delayed actor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from her.agents.hindsight.agent import HindsightAgent
from her.agents.hindsight.batches import BatchLayout
from her.agents.hindsight.learner import Learner
from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context
from her.envs.task import Task
from her.settings import setting
from her.storage import State

PRESETS = "hindsight"


@dataclass(frozen=True)
class Settings(HindsightSettings):
    target_noise: float = setting(0.2, "td3: noise on the target action, in half action ranges", low=0)
    target_noise_clip: float = setting(0.5, "td3: limit of that noise", low=0)


def build(settings: Settings, task: Task, context: Context, saved: State | None = None) -> HindsightAgent:
    return HindsightAgent(settings, task, context, lambda layout: Learner(settings, layout, context), saved, critics=2)


class Learner(Learner):
    def __init__(self, settings: Settings, layout: BatchLayout, context: Context) -> None:
        super().__init__(settings, layout, context, critic_outputs=[1, 1], actor_outputs=layout.action_size)
        self._noise_scale, self._noise_clip = settings.target_noise, settings.target_noise_clip

    def critic_loss(self, batch: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_inputs = batch[:, self.layout.next_inputs]
            smoothing = (self._noise_scale * noise).clamp(-self._noise_clip, self._noise_clip)
            next_action = (self.target_actor(next_inputs).tanh() + smoothing).clamp(-1, 1)
            target = self.backed_up(batch, self.outputs(self.target_critics, next_inputs, next_action).amin(1, True))
        values = self.outputs(self.critics, batch[:, self.layout.inputs], batch[:, self.layout.action])
        return (values - target).square().mean(), values.mean()

    def actor_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        inputs = batch[:, self.layout.inputs]
        action = self.actor(inputs).tanh()
        return -self.value(inputs, action).mean() + self.action_costs(batch, action)

    def value(self, inputs: Tensor, action: Tensor) -> Tensor:
        return self.critics[0](torch.cat([inputs, action], 1))
