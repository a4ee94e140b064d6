"""What SAC and TQC share: a Gaussian actor that is paid for its entropy."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from her.agents.hindsight.learner import Batch, Learner
from her.agents.hindsight.settings import HindsightSettings
from her.networks.gaussian import entropy_loss, squashed_sample
from her.settings.fields import setting


@dataclass(frozen=True)
class SoftSettings(HindsightSettings):
    temperature: float = setting(0.02, "first weight of the entropy, which is then tuned", above=0)
    target_entropy: float = setting(-1.0, "entropy to aim for, for each action dimension", high=0.69)

    def idle(self) -> dict[str, str]:
        return super().idle() | dict.fromkeys(("noise", "noise_half_life"), "this actor explores by its own spread")


class SoftLearner(Learner):
    Settings = SoftSettings
    stochastic = True

    def extra_parameters(self) -> list[Tensor]:
        return [torch.tensor(math.log(self.settings.temperature))]

    @property
    def temperature(self) -> Tensor:
        return self.extra[0].exp()

    def actor_loss(self, batch: Batch) -> Tensor:
        action, log_density = squashed_sample(self.actor(batch.inputs), batch.noise)
        entropy = entropy_loss(self.extra[0], log_density, self.settings.target_entropy * action.shape[1])
        return entropy - self.value(batch.inputs, action).mean() + self.action_costs(batch, action)
