"""A new algorithm: DDPG with several critics, whose targets are lowered by how much they disagree.

her train --env FetchPush-v4 --algo ensemble:Ensemble --critics 3 --pessimism 0.5
"""

from dataclasses import dataclass

import torch

import her


class Ensemble(her.Learner):
    @dataclass(frozen=True)
    class Settings(her.Learner.Settings):  # each field is a flag, and is saved with the run
        critics: int = 3
        pessimism: float = 0.5

    @classmethod
    def count_critics(cls, settings):
        return settings.critics

    def critic_loss(self, batch):
        with torch.no_grad():
            next_action = self.target_actor(batch.next_inputs).tanh()
            next_values = self.outputs(self.target_critics, batch.next_inputs, next_action)  # [n, critics]
            spread, mean = torch.std_mean(next_values, 1, correction=0, keepdim=True)
            target = self.backed_up(batch, mean - self.settings.pessimism * spread)
        values = self.outputs(self.critics, batch.inputs, batch.action)
        return (values - target).square().mean(), values.mean()

    def actor_loss(self, batch):
        action = self.actor(batch.inputs).tanh()
        return -self.value(batch.inputs, action).mean() + self.action_costs(batch, action)

    def value(self, inputs, action):
        return self.outputs(self.critics, inputs, action).mean(1, keepdim=True)
