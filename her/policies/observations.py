"""An observation space in NumPy terms, and the way from an observation to a network's input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from her.errors import InputError

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")
_NORMALISED_CLIP = 5.0

Observations = dict[str, np.ndarray]  # an observation's parts by name, each [n, ...]


@dataclass(frozen=True)
class ObservationSpec:
    form: Literal["array", "image", "tuple", "dict", "goal"]
    shapes: dict[str, tuple[int, ...]]  # an array or an image is the one part "observation"
    one_hot: dict[str, tuple[int, int]] = field(default_factory=dict)  # a discrete part's first value and count

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        shapes, one_hot = ({key: tuple(value) for key, value in state[name].items()} for name in ("shapes", "one_hot"))
        return cls(state["form"], shapes, one_hot)

    def parts(self, observation: Any) -> Mapping[str, Any]:
        """The parts that the observation has, by name."""
        if self.form in ("array", "image"):
            return {} if isinstance(observation, Mapping) else {"observation": observation}
        if self.form == "tuple":
            return {str(i): part for i, part in enumerate(observation)} if isinstance(observation, tuple | list) else {}
        return {str(key): part for key, part in observation.items()} if isinstance(observation, Mapping) else {}

    def checked(self, observation: Any, trained_on: str) -> tuple[Observations, tuple[int, ...]]:
        """The parts [n, ...] of one observation or a batch, and the batch's shape."""
        parts = self.parts(observation)
        if not self.shapes.keys() <= parts.keys():
            forms = {"array": "an array", "image": "an array", "tuple": f"a tuple of {len(self.shapes)} parts"}
            form = forms.get(self.form, f"a dict with the keys {', '.join(self.shapes)}")
            raise InputError(f"act takes {form}, as the task returns it.")
        arrays = {key: np.asarray(parts[key]) for key in self.shapes}
        key, first = next(iter(arrays.items()))
        batch = first.shape[: max(first.ndim - len(self.shapes[key]), 0)]
        for key, shape in self.shapes.items():
            if arrays[key].shape != batch + shape:
                raise InputError(
                    f"This policy takes {key} with shape {batch + shape}, not {arrays[key].shape}. "
                    f"It was trained on {trained_on}."
                )
            if not np.isfinite(arrays[key]).all():
                raise InputError(f"The {key} holds NaN or infinity, so there is no action for it.")
        return {key: arrays[key].reshape(-1, *shape) for key, shape in self.shapes.items()}, batch

    def blank(self) -> Observations:
        """One valid observation."""
        return {key: np.full((1, *shape), self.one_hot.get(key, (0,))[0]) for key, shape in self.shapes.items()}

    def encoded(self, key: str, values: np.ndarray) -> np.ndarray:
        """One part, as [n, width]."""
        if key not in self.one_hot:
            return values.astype(np.float32).reshape(-1, math.prod(self.shapes[key]))
        first, count = self.one_hot[key]
        rows = values[:, None] == np.arange(first, first + count)
        if not rows.any(1).all():
            raise InputError(f"The {key} must be a whole number from {first} to {first + count - 1}.")
        return rows.astype(np.float32)

    def features(self, observations: Observations) -> np.ndarray:
        """[n, width], or for images bytes [n, channels, height, width]."""
        if self.form == "image":
            images = observations["observation"].astype(np.uint8, copy=False)
            if images.ndim == 3:
                return images[:, None]
            return images.transpose(0, 3, 1, 2) if images.shape[3] <= images.shape[1] else images
        parts = [self.encoded(key, observations[key]) for key in self.shapes]
        if self.form == "goal":
            observation, achieved, goal = parts
            parts = [observation, goal, goal - achieved]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.features(self.blank()).shape[1:]

    def is_one_hot(self) -> np.ndarray:
        """For each feature."""
        blank = self.blank()
        return np.concatenate([np.full(self.encoded(key, blank[key]).size, key in self.one_hot) for key in blank])


def normalised(features: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Images stay bytes: the network scales them."""
    if features.dtype == np.uint8:
        return features
    return np.minimum(np.maximum((features - mean) / std, -_NORMALISED_CLIP), _NORMALISED_CLIP)
