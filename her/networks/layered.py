"""Networks with a front before their Mlp: convolutions for images, or recurrence for a window of observations."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from her.networks.mlp import Mlp, as_arrays
from her.policies.adaptive_policy import lstm
from her.policies.convolutions import LAYER_NORM_EPSILON
from her.policies.policy import Layers
from her.policies.team_policy import gru

# Channels, kernel and stride. The first is that of Mnih et al. 2015, which needs 36 pixels a side.
_LARGE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
_SMALL = [(16, 3, 1), (16, 3, 2)]


class ConvNet(nn.Module):
    """Takes bytes [n, frames, channels, height, width]."""

    def __init__(
        self,
        shape: tuple[int, ...],
        frames: int,
        sizes: list[int],
        rng: np.random.Generator,
        plan: list[tuple[int, int, int]] | None = None,
    ) -> None:
        super().__init__()
        channels = frames * shape[0]
        sides = shape[1:]
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        self.strides = []
        for outputs, kernel, stride in plan or (_LARGE if min(sides) >= 36 else _SMALL):
            # Widened where the strides would not come out even, which would hide the image's last rows.
            kernels = [kernel + (side - kernel) % stride for side in sides]
            limit = np.sqrt(6 / (channels * math.prod(kernels)))  # He's uniform
            self.weights.append(torch.tensor(rng.uniform(-limit, limit, (outputs, channels, *kernels))).float())
            self.biases.append(torch.zeros(outputs))
            self.strides.append(stride)
            channels = outputs
            sides = tuple((side - kernel) // stride + 1 for side in sides)
        self.mlp = Mlp([channels * math.prod(sides), *sizes], rng)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return [*zip(self.weights, self.biases, strict=True), *self.mlp.layers()]

    def convolutions(self) -> Layers:
        return as_arrays(zip(self.weights, self.biases, strict=True))

    def forward(self, images: Tensor) -> Tensor:
        x = images.flatten(1, 2).to(torch.float32, copy=True).div_(255)
        for weight, bias, stride in zip(self.weights, self.biases, self.strides, strict=True):
            x = functional.conv2d(x, weight, bias, stride).relu_()
        return self.mlp(x.flatten(1))


class ImageEncoder(ConvNet):
    """From bytes [n, channels, height, width] to features in (-1, 1), as in Yarats et al. 2021, but far smaller."""

    FEATURES = 50

    def __init__(self, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        patch = max(round(min(shape[1:]) / 16), 1)  # so that an image of any size costs about the same
        super().__init__(shape, 1, [self.FEATURES], rng, [(16, patch, patch), (32, 3, 2), (32, 3, 1)])

    def forward(self, images: Tensor) -> Tensor:
        return functional.layer_norm(super().forward(images[:, None]), [self.FEATURES], eps=LAYER_NORM_EPSILON).tanh()


class RecurrentNet(nn.Module):
    """Takes windows [n, steps, inputs]. `sizes` are the inputs, the GRU's or LSTM's state, and the Mlp's layers."""

    def __init__(self, sizes: list[int], rng: np.random.Generator, cell: Literal["gru", "lstm"] = "gru") -> None:
        super().__init__()
        self._cell, gates = {"gru": (gru, 3), "lstm": (lstm, 4)}[cell]
        self.gates = nn.ModuleList(Mlp([size, gates * sizes[1]], rng) for size in sizes[:2])
        self.mlp = Mlp(sizes[1:], rng)

    def arrays(self) -> Layers:
        return as_arrays(self._gates()) + self.mlp.arrays()

    def forward(self, window: Tensor) -> Tensor:
        return self.mlp(self._cell(torch, self._gates(), window))

    def _gates(self) -> list[tuple[Tensor, Tensor]]:
        return [layer for gate in self.gates if isinstance(gate, Mlp) for layer in gate.layers()]
