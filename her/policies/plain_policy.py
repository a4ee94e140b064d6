"""The policy of the baselines: one network from an observation to an action."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from her.arrays import library, like
from her.formats.storage import State
from her.policies.actions import ActionSpec
from her.policies.convolutions import convolved
from her.policies.observations import Observations, ObservationSpec, channels_first, normalised
from her.policies.policy import Layers, Policy, layers_state, saved_layers, through


@dataclass(frozen=True, eq=False, repr=False)
class PlainPolicy(Policy):
    KIND = "plain"

    action_spec: ActionSpec
    mean: np.ndarray
    std: np.ndarray
    layers: Layers
    squashed: bool = False  # continuous actions pass through tanh; otherwise they are clipped
    support: list[float] = field(default_factory=list)  # if any, each action's outputs are logits over these values
    convolutions: Layers = field(default_factory=list)  # weights [out, in, height, width] and biases
    strides: list[int] = field(default_factory=list)
    frames: int = 1

    @property
    def remembers(self) -> bool:
        return self.frames > 1

    def choose(self, observations: Observations) -> np.ndarray:
        return self._actions(self.inputs(observations))

    def step(self, observations: Observations, memory: Any) -> tuple[Any, Any]:
        """Images come as the latest frames [n, frames, ...], oldest first."""
        spec = self.observation_spec
        if spec.form != "image":
            return self._actions(normalised(spec.features(observations), self.mean, self.std)), memory
        shape = spec.shapes["observation"]
        images = channels_first(observations["observation"].reshape(-1, *shape), shape)
        return self._actions(images.reshape(-1, self.frames, *spec.feature_shape)), memory

    def _actions(self, inputs: Any) -> Any:
        outputs = self.outputs(inputs)
        return self.action_spec.to_task_units(outputs.argmax(1) if self.action_spec.discrete else outputs)

    def inputs(self, observations: Observations) -> np.ndarray:
        """[n, frames, ...]. Call it once a step."""
        return self.window(normalised(self.observation_spec.features(observations), self.mean, self.std), self.frames)

    def outputs(self, inputs: Any) -> Any:
        """[n, action_spec.size]: a score for each choice, or a continuous action."""
        xp, x, count = library(inputs), inputs, inputs.shape[0]
        if self.convolutions:
            x = convolved(self.convolutions, self.strides, x.reshape(count, -1, *x.shape[-2:]))
        x = through(self.layers, x.reshape(count, self.layers[0][0].shape[0]))
        if self.support:
            logits = x.reshape(count, self.action_spec.size, len(self.support))
            weights = xp.exp(logits - xp.amax(logits, 2)[:, :, None])
            return weights @ like(x, np.array(self.support)) / weights.sum(2)
        return xp.tanh(x) if self.squashed else x

    def state(self) -> State:
        state = {name: getattr(self, name) for name in ("mean", "std", "squashed", "support", "strides", "frames")}
        state |= self.action_spec.state()
        return state | layers_state(self.layers) | layers_state(self.convolutions, "convolution.")

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            ObservationSpec.from_state(state),
            ActionSpec.from_state(state),
            layers=saved_layers(state),
            convolutions=saved_layers(state, "convolution."),
            **{name: state[name] for name in ("mean", "std", "squashed", "support", "strides", "frames")},
        )
