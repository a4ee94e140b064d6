"""TD3 (Fujimoto et al. 2018) with hindsight: twin critics, a smoothed target action and a delayed actor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from her.agents.hindsight.learner import Batch
from her.agents.hindsight.settings import HindsightSettings
from her.algos.ddpg_her import DdpgHer
from her.settings.fields import setting


class Td3(DdpgHer):
    capturable = True

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        target_noise: float = setting(0.2, "noise on the target action, in half action ranges", low=0)
        target_noise_clip: float = setting(0.5, "limit of that noise", low=0)

    @classmethod
    def count_critics(cls, settings: Settings) -> int:
        return 2

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            limit = self.settings.target_noise_clip
            smoothing = (self.settings.target_noise * batch.noise).clamp(-limit, limit)
            next_action = (self.target_actor(batch.next_inputs).tanh() + smoothing).clamp(-1, 1)
            next_values = self.outputs(self.target_critics, batch.next_inputs, next_action)
            target = self.backed_up(batch, next_values.amin(1, keepdim=True))
        values = self.outputs(self.critics, batch.inputs, batch.action)
        return (values - target).square().mean(), values.mean()
