"""The multi-layer perceptron."""

import itertools
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from her.policies.policy import Layers


def as_arrays(layers: Iterable[tuple[Tensor, Tensor]]) -> Layers:
    """Copies, for a policy."""
    return [(weight.detach().cpu().numpy().copy(), bias.detach().cpu().numpy().copy()) for weight, bias in layers]


@torch.no_grad()
def copy_layers(arrays: Layers, layers: Iterable[tuple[Tensor, Tensor]]) -> None:
    """From a policy to a network, as far as their shapes overlap."""
    for saved, own in zip(arrays, layers, strict=True):
        for array, parameter in zip(saved, own, strict=True):
            shared = tuple(slice(min(sizes)) for sizes in zip(parameter.shape, array.shape, strict=True))
            parameter[shared] = torch.from_numpy(array[shared]).to(parameter.device)


class Mlp(nn.Module):
    """Linear layers with ReLU between them. A policy assumes ReLU, so only a critic may change `activation`."""

    def __init__(self, sizes: list[int], rng: np.random.Generator) -> None:
        super().__init__()
        self.sizes = sizes
        self.activation = torch.relu
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for inputs, outputs in itertools.pairwise(sizes):
            limit = np.sqrt(6 / (inputs + outputs))  # Glorot's uniform
            self.weights.append(torch.from_numpy(rng.uniform(-limit, limit, (inputs, outputs))).float())
            self.biases.append(torch.zeros(outputs))
        # Iterating a ParameterList takes as long as a small layer's arithmetic.
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weight [inputs, outputs] and bias."""
        return self._layers

    def arrays(self) -> Layers:
        return as_arrays(self._layers)

    def forward(self, *parts: Tensor) -> Tensor:
        """Takes its inputs whole, or in parts to put side by side, such as a critic's inputs and actions."""
        x = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        *hidden, (last_weight, last_bias) = self._layers
        for weight, bias in hidden:
            x = self.activation(x @ weight + bias)
        return x @ last_weight + last_bias
