"""The policy of the hindsight algorithms on a task with images."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

from her.arrays import library
from her.formats.storage import State
from her.policies.convolutions import Encoder
from her.policies.goal_policy import GoalPolicy
from her.policies.observations import READINGS, Observations, ObservationSpec
from her.policies.policy import Layers, layers_state, saved_layers, through

SEEN_KEYS = (READINGS, "desired_goal")  # beside a camera's image


@dataclass(frozen=True, eq=False, repr=False)
class PixelPolicy(GoalPolicy):
    """The actor takes the images' features, and then the usual inputs.

    With a camera it takes an estimate of the usual inputs, made from those features, the readings and the goal.
    """

    KIND = "pixel-actor"

    encoders: list[Encoder] = field(default_factory=list)
    estimator: Layers = field(default_factory=list)
    seen: list[int] = field(default_factory=list)  # with a camera: where the readings and the goal are among the inputs

    def normalised(self, observations: Observations, history: Any = None) -> Any:
        spec = self.observation_spec
        features = [encoder(spec, observations) for encoder in self.encoders]
        xp = library(features[0])
        if not self.estimator:
            return xp.concatenate([*features, super().normalised(observations, history)], axis=1)
        seen = xp.concatenate([spec.encoded(key, observations[key]) for key in SEEN_KEYS], axis=1)
        seen = self.inputs.normalise_(xp, seen, self.mean[self.seen], self.std[self.seen])
        limit = self.inputs.normalised_clip
        return through(self.estimator, xp.concatenate([*features, seen], axis=1)).clip(-limit, limit)

    def state(self) -> State:
        state = super().state() | layers_state(self.estimator, "estimator.")
        for index, encoder in enumerate(self.encoders):
            state |= encoder.state(f"encoder.{index}.")
        return state | {"encoders": len(self.encoders), "seen": self.seen}

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoders = [Encoder.from_state(state, f"encoder.{index}.") for index in range(state["encoders"])]
        own = {"encoders": encoders, "estimator": saved_layers(state, "estimator."), "seen": state["seen"]}
        return dataclasses.replace(super().from_state(state), **own)


def without_state(spec: ObservationSpec) -> ObservationSpec:
    """What a policy may see of a task with a camera."""
    shapes = {key: shape for key, shape in spec.shapes.items() if key in SEEN_KEYS or key in spec.images}
    return ObservationSpec("dict", shapes, images=spec.images)
