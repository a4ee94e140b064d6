"""Convolutions in NumPy, and the encoder that turns images into features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from her.arrays import library
from her.formats.storage import State
from her.policies.observations import Observations, ObservationSpec, channels_first
from her.policies.policy import Layers, layers_state, saved_layers, through

LAYER_NORM_EPSILON = 1e-5


def convolved(convolutions: Layers, strides: Sequence[int], images: Any) -> Any:
    """From bytes [n, channels, height, width], through ReLUs, to [n, channels, rows, columns]."""
    xp, x = library(images), images / np.float32(255)
    for (weight, bias), stride in zip(convolutions, strides, strict=True):
        if xp is not np:
            x = xp.conv2d(x, weight, bias, stride).relu()
            continue
        patches = sliding_window_view(x, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        x = np.maximum(np.tensordot(patches, weight, ((1, 4, 5), (1, 2, 3))) + bias, 0).transpose(0, 3, 1, 2)
    return x


def image_stacks(spec: ObservationSpec) -> list[list[str]]:
    """Images of one size go through one encoder, as its channels, so that it can compare them pixel by pixel."""
    stacks: dict[tuple[int, ...], list[str]] = {}
    for key in spec.images:
        stacks.setdefault(channels_first(np.empty((0, *spec.shapes[key])), spec.shapes[key]).shape[2:], []).append(key)
    return list(stacks.values())


def stacked(spec: ObservationSpec, observations: Observations, keys: Sequence[str]) -> Any:
    """[n, channels, height, width]."""
    images = [channels_first(observations[key], spec.shapes[key]) for key in keys]
    xp = library(images[0])
    return np.concatenate(images, 1).astype(np.uint8, copy=False) if xp is np else xp.cat(images, 1)


@dataclass(frozen=True, eq=False)
class Encoder:
    keys: list[str]  # the images that it takes
    convolutions: Layers
    strides: list[int]
    head: Layers

    def __call__(self, spec: ObservationSpec, observations: Observations) -> Any:
        """Features [n, width] in (-1, 1)."""
        maps = convolved(self.convolutions, self.strides, stacked(spec, observations, self.keys))
        x = through(self.head, maps.reshape(maps.shape[0], self.head[0][0].shape[0]))
        xp, x = library(x), x - x.mean(1)[:, None]
        return xp.tanh(x / xp.sqrt((x * x).mean(1)[:, None] + LAYER_NORM_EPSILON))

    def state(self, prefix: str) -> State:
        state: State = {f"{prefix}keys": self.keys, f"{prefix}strides": self.strides}
        return state | layers_state(self.convolutions, f"{prefix}convolution.") | layers_state(self.head, prefix)

    @classmethod
    def from_state(cls, state: dict[str, Any], prefix: str) -> Self:
        convolutions = saved_layers(state, f"{prefix}convolution.")
        return cls(state[f"{prefix}keys"], convolutions, state[f"{prefix}strides"], saved_layers(state, prefix))
