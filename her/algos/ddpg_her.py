"""DDPG with Hindsight Experience Replay (Andrychowicz et al. 2017; Plappert et al. 2018)."""

import torch
from torch import Tensor

from her.agents.hindsight.learner import Batch, Learner


class DdpgHer(Learner):
    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_action = self.target_actor(batch.next_inputs).tanh()
            target = self.backed_up(batch, self.target_critics[0](batch.next_inputs, next_action))
        value = self.value(batch.inputs, batch.action)
        return (value - target).square().mean(), value.mean()

    def actor_loss(self, batch: Batch) -> Tensor:
        action = self.actor(batch.inputs).tanh()
        return -self.value(batch.inputs, action).mean() + self.action_costs(batch, action)
