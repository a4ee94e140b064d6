"""A critic with LayerNorm, for docs/ddpg-her.md: `--critic normed:Critic`, with this folder on PYTHONPATH."""

import itertools

import torch
from torch import Tensor, nn

from her.policies.custom_actor import Sizes


class Critic(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        widths = itertools.pairwise([sizes.inputs + sizes.actions, *sizes.hidden])
        hidden = [layer for a, b in widths for layer in (nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(sizes.hidden[-1], sizes.outputs))

    def forward(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return self.layers(torch.cat([inputs, actions], 1))
