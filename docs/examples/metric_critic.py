"""A metric residual critic (Liu et al., arXiv 2208.08133): Q is minus a distance from a state and action to a goal.

her train --env FetchPush-v4 --critic metric_critic:MetricCritic
"""

import torch
from torch import nn


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class MetricCritic(nn.Module):
    """It suits rewards that are never positive."""

    def __init__(self, sizes, embedding=16):
        super().__init__()
        width = sizes.hidden[0]
        self.state = sizes.state
        self.here = nn.Sequential(mlp(sizes.state.stop + sizes.actions, width, width), nn.ReLU())
        self.there = nn.Sequential(mlp(sizes.inputs, width, width), nn.ReLU())
        self.symmetric = mlp(width, width, embedding)
        self.one_way = mlp(width, width, embedding)

    def forward(self, inputs, actions):
        here = self.here(torch.cat([inputs[:, self.state], actions], 1))
        there = self.there(inputs)
        distance = (self.symmetric(here) - self.symmetric(there)).square().mean(1, keepdim=True)
        # Going there may be harder than coming back.
        residual = (self.one_way(here) - self.one_way(there)).relu().amax(1, keepdim=True)
        return -(distance + residual)
