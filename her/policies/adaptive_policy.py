"""A distilled policy: it works out from its last few steps which physics it is in."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from her.arrays import float32, library, like
from her.formats.storage import State
from her.policies.actions import ActionSpec
from her.policies.observations import Observations, ObservationSpec, normalised
from her.policies.policy import Layers, Policy, layers_state, saved_layers, through


def lstm(xp: Any, gates: Any, window: Any) -> Any:
    """An LSTM's last output [n, size], after a window [n, steps, inputs]. `xp` is numpy or torch.

    The gates are in ONNX's order: input, output, forget, and then the cell's.
    """
    (input_weight, input_bias), (state_weight, state_bias) = gates
    size = state_weight.shape[0]
    given = window @ input_weight + (input_bias + state_bias)
    output = cell = xp.zeros_like(given[:, 0, :size])
    for step in range(window.shape[1]):
        summed = given[:, step] + output @ state_weight
        opening = 0.5 + 0.5 * xp.tanh(0.5 * summed[:, : 3 * size])  # the logistic function
        cell = opening[:, 2 * size :] * cell + opening[:, :size] * xp.tanh(summed[:, 3 * size :])
        output = opening[:, size : 2 * size] * xp.tanh(cell)
    return output


@dataclass(frozen=True, eq=False, repr=False)
class AdaptivePolicy(Policy):
    """A record of a step holds the state that it led to, its action, and the state's change. All start as zeros.

    The memory is one row: the last state, the last action, a 1, and the records that the next window keeps.
    """

    KIND = "adaptive"

    action_spec: ActionSpec
    mean: np.ndarray
    std: np.ndarray
    change_std: np.ndarray
    context: Layers  # the LSTM's two layers, and the one from its output to the context
    layers: Layers
    window_length: int

    @functools.cached_property
    def _sizes(self) -> tuple[int, int]:
        """Of a state, and of a record."""
        (state,) = self.observation_spec.feature_shape
        return state, 2 * state + self.action_spec.size

    @property
    def memory_size(self) -> int:
        state, record = self._sizes
        return state + self.action_spec.size + 1 + max(self.window_length - 1, 0) * record

    def step(self, observations: Observations, memory: Any) -> tuple[Any, Any]:
        features = self.observation_spec.features(observations)
        actions, window = self.decide(features, memory)
        return self.action_spec.to_task_units(actions), self.remembered(features, actions, window)

    def decide(self, features: Any, memory: Any) -> tuple[Any, Any]:
        """The actions, in [-1, 1] or as indices, and the records [n, steps * record size] behind them."""
        xp, (state, record) = library(features), self._sizes
        flag = state + self.action_spec.size
        newest = memory[:, flag, None] * self.records(memory[:, :state], memory[:, state:flag], features)
        window = xp.concatenate([memory[:, flag + 1 :], newest], axis=1)
        x = normalised(features, self.mean, self.std)
        if self.window_length:
            summary = lstm(xp, self.context[:2], window.reshape(-1, self.window_length, record))
            x = xp.concatenate([x, through(self.context[2:], summary)], axis=1)
        outputs = through(self.layers, x)
        return outputs.argmax(1) if self.action_spec.discrete else xp.tanh(outputs), window

    def remembered(self, features: Any, actions: Any, window: Any) -> Any:
        """The memory after these actions."""
        xp = library(features)
        parts = features, self.encoded(actions), xp.ones_like(features[:, :1]), window[:, self._sizes[1] :]
        return float32(xp.concatenate(parts, axis=1))

    def records(self, before: Any, encoded_actions: Any, after: Any) -> Any:
        parts = normalised(after, self.mean, self.std), encoded_actions, normalised(after, before, self.change_std)
        return library(after).concatenate(parts, axis=1)

    def encoded(self, actions: Any) -> Any:
        """[n, action_spec.size]: a choice becomes one-hot."""
        if self.action_spec.discrete:
            return float32(actions[:, None] == like(actions, np.arange(self.action_spec.size)))
        return actions

    def state(self) -> State:
        state = {name: getattr(self, name) for name in ("mean", "std", "change_std", "window_length")}
        state |= self.action_spec.state()
        return state | layers_state(self.layers) | layers_state(self.context, "context.")

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            ObservationSpec.from_state(state),
            ActionSpec.from_state(state),
            context=saved_layers(state, "context."),
            layers=saved_layers(state),
            **{name: state[name] for name in ("mean", "std", "change_std", "window_length")},
        )
