"""An observation space in NumPy terms, and the way from an observation to a network's input."""

import contextlib
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from her.arrays import float32, library, like
from her.errors import InputError
from her.policies.entries import Entry, child, flattened, plain_array

READINGS = "readings"  # under --camera: the part of the observation that the robot senses itself
NORMALISED_CLIP = 5.0

Observations = dict[str, np.ndarray]  # an observation's parts by name, each [n, ...]


@dataclass(frozen=True)
class ObservationSpec:
    form: Literal["array", "image", "tuple", "dict", "goal"]
    shapes: dict[str, tuple[int, ...]]  # an array or an image is the one part "observation"
    one_hot: dict[str, tuple[int, int]] = field(default_factory=dict)  # a discrete part's first value and count
    # The parts that are flat vectors made of nested, categorical or stacked entries.
    sources: dict[str, tuple[Entry, ...]] = field(default_factory=dict)
    # A goal task's parts that stay images of bytes, each with the keys that lead to it.
    images: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def from_state(cls, policy: Mapping[str, Any]) -> Self:
        state = policy["observation_spec"]
        shapes, one_hot, images = (
            {key: tuple(value) for key, value in state.get(name, {}).items()}
            for name in ("shapes", "one_hot", "images")
        )
        sources = {key: tuple(map(Entry.from_state, own)) for key, own in state.get("sources", {}).items()}
        return cls(state["form"], shapes, one_hot, sources, images)

    def entries(self, key: str) -> tuple[Entry, ...]:
        """What one part is made of. An image has none."""
        whole = Entry((key,), self.shapes[key], "float32", (self.one_hot[key],) if key in self.one_hot else ())
        return () if key in self.images else self.sources.get(key, (whole,))

    def reads_part_of(self, full: Self) -> bool:
        """Whether it takes some of those entries, as they are or without their categories."""
        ours, theirs = (
            {(one.name, one.raw_shape, one.categories) for key in spec.shapes for one in spec.entries(key)}
            for spec in (self, full)
        )
        as_numbers = {(name, shape, ()) for name, shape, _ in theirs}
        alike = (self.form, list(self.shapes), self.images) == (full.form, list(full.shapes), full.images)
        return alike and ours <= theirs | as_numbers

    @property
    def image_goals(self) -> bool:
        return "desired_goal" in self.images

    def dtype(self, key: str) -> type:
        return np.uint8 if self.form == "image" or key in self.images else np.float64

    def parts(self, observation: Any) -> Mapping[str, Any]:
        """The parts that the observation has, by name."""
        if self.form in ("array", "image"):
            parts = {} if isinstance(observation, Mapping) else {"observation": observation}
        elif self.form == "tuple":
            parts = (
                {str(i): part for i, part in enumerate(observation)} if isinstance(observation, tuple | list) else {}
            )
        else:
            parts = {str(key): part for key, part in observation.items()} if isinstance(observation, Mapping) else {}
        for key, path in self.images.items():
            with contextlib.suppress(LookupError, TypeError, ValueError):  # the caller says what is missing
                parts[key] = image = plain_array(functools.reduce(child, path, observation))
                if self.sources.get("observation") == ():  # there is nothing but images
                    parts["observation"] = np.zeros((*image.shape[: -len(self.shapes[key])], 0))
        sources = {key: entries for key, entries in self.sources.items() if entries and key in parts}
        return parts | {key: flattened(entries, observation) for key, entries in sources.items()}

    def checked(self, observation: Any, trained_on: str) -> tuple[Observations, tuple[int, ...]]:
        """The parts [n, ...] of one observation or a batch, and the batch's shape."""
        parts = self.parts(observation)
        if not self.shapes.keys() <= parts.keys():
            forms = {"array": "an array", "image": "an array", "tuple": f"a tuple of {len(self.shapes)} parts"}
            keys = dict.fromkeys("/".join(self.images.get(key, [key])) for key in self.shapes)
            form = forms.get(self.form, f"a dict with the keys {', '.join(keys)}")
            raise InputError(f"act takes {form}, as the task returns it.")
        arrays = {key: plain_array(parts[key]) for key in self.shapes}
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
            if key in self.images and not np.array_equal(arrays[key], arrays[key].astype(np.uint8)):
                raise InputError(f"The {key} must hold whole numbers from 0 to 255, as in training. Do not scale it.")
        return {key: arrays[key].reshape(math.prod(batch), *shape) for key, shape in self.shapes.items()}, batch

    def blank(self) -> Observations:
        """One valid observation."""
        return {key: np.full((1, *shape), self.one_hot.get(key, (0,))[0]) for key, shape in self.shapes.items()}

    def encoded(self, key: str, values: Any) -> Any:
        """One part, as [n, width]. An image has no such numbers."""
        flat = len(self.shapes[key]) == 1  # torch's exporter crashes on reshaping a part without numbers
        rows = values if flat else values.reshape(values.shape[0], math.prod(self.shapes[key]))
        if key not in self.one_hot:
            return float32(rows[:, :0] if key in self.images else rows)
        first, count = self.one_hot[key]
        hot = rows == like(rows, np.arange(first, first + count))
        if isinstance(hot, np.ndarray) and not hot.any(1).all():
            raise InputError(f"The {key} must be a whole number from {first} to {first + count - 1}.")
        return float32(hot)

    def numbers(self, observations: Observations) -> np.ndarray:
        """[n, width]: all the parts but images, side by side."""
        return np.concatenate([self.encoded(key, observations[key]) for key in self.shapes], 1)

    def features(self, observations: Observations) -> Any:
        """[n, width], or for images bytes [n, channels, height, width]."""
        if self.form == "image":
            return channels_first(observations["observation"].astype(np.uint8, copy=False), self.shapes["observation"])
        parts = [self.encoded(key, observations[key]) for key in self.shapes]
        if self.form == "goal":
            observation, achieved, goal = parts
            parts = [observation, goal, goal - achieved]
        return parts[0] if len(parts) == 1 else library(parts[0]).concatenate(parts, axis=1)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.features(self.blank()).shape[1:]

    def is_one_hot(self) -> np.ndarray:
        """For each feature."""
        if self.form == "image":
            return np.zeros(1, bool)
        masks = []
        for key, blank in self.blank().items():
            if key in self.sources:
                masks.append(np.concatenate([np.full(one.width, bool(one.categories)) for one in self.sources[key]]))
            else:
                masks.append(np.full(self.encoded(key, blank).size, key in self.one_hot))
        return np.concatenate(masks)  # a goal's difference is as wide as the achieved goal, which it stands for

    @property
    def size(self) -> int:
        """The numbers in one observation, once encoded."""
        return sum(math.prod(shape) * self.one_hot.get(key, (0, 1))[1] for key, shape in self.shapes.items())


def channels_first(images: Any, shape: tuple[int, ...]) -> Any:
    """[n, channels, height, width], from grey images of this shape, or from colour ones in either order."""
    if len(shape) == 2:
        return images[:, None]
    return library(images).moveaxis(images, 3, 1) if shape[2] <= shape[0] else images


def normalised(features: Any, mean: Any, std: Any) -> Any:
    """Images stay bytes: the network scales them."""
    return features if features.dtype == np.uint8 else ((features - mean) / std).clip(-NORMALISED_CLIP, NORMALISED_CLIP)
