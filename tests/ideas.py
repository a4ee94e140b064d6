"""Users' parts, sound and faulty."""

import numpy as np
import torch
from torch import nn

import her


class Critic(nn.Module):
    """It has buffers, dropout and a frozen parameter."""

    def __init__(self, sizes, width=32):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1), requires_grad=False)
        self.norm = nn.BatchNorm1d(sizes.inputs)
        layers = [nn.Linear(sizes.inputs + sizes.actions, width), nn.Dropout(0.01), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, sizes.outputs))

    def forward(self, inputs, actions):
        return self.scale * self.layers(torch.cat([self.norm(inputs), actions], 1))


class BlindCritic(Critic):
    def forward(self, inputs, actions):
        return super().forward(inputs, 0 * actions)


class Actor(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(sizes.inputs, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, sizes.outputs)
        )

    def forward(self, inputs):
        return self.layers(inputs)


class FlatCritic(Critic):
    def forward(self, inputs, actions):
        return super().forward(inputs, actions)[:, 0]


class OneArgumentCritic(Critic):
    def forward(self, inputs):
        return inputs


class NeedsMore(Critic):
    def __init__(self, inputs, actions):
        super().__init__()


def too_few_steps(replay, count, rng):
    return np.zeros(count - 1, int)


def past_the_end(replay, steps, rng):
    return replay.achieved(steps, replay.steps_left(steps) + 1)


def nan_actions(actions, moment, rng):
    return actions * np.nan


class NoActorLoss(her.Learner):
    def critic_loss(self, batch):
        value = self.value(batch.inputs, batch.action).mean()
        return value, value
