"""DDPG with Hindsight Experience Replay (Andrychowicz et al. 2017; Plappert et al. 2018).

These are the two losses. With x the normalised observation and goal, and primes for the target networks:

    critic: (Q(x, a) - clip(r + discount * Q'(x', actor'(x'))))^2
    actor:  -Q(x, actor(x)) + action_penalty * actor(x)^2

Hindsight has happened before a batch arrives here: `replay/hindsight.py` has replaced most of its goals by ones that
the episode really achieved, and scored the steps again. `agents/hindsight/updates.py` takes the gradient step.
"""

import torch
from torch import Tensor

from her.agents.hindsight.learner import Batch, Learner


class DdpgHer(Learner):
    capturable = hand_derived = True

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_action = self.target_actor(batch.next_inputs).tanh()
            target = self.backed_up(batch, self.target_critics[0](batch.next_inputs, next_action))
        value = self.value(batch.inputs, batch.action)
        return (value - target).square().mean(), value.mean()

    def actor_loss(self, batch: Batch) -> Tensor:
        action = self.actor(batch.inputs).tanh()
        return -self.value(batch.inputs, action).mean() + self.action_costs(batch, action)
