"""Reads a task's spaces, or says what is wrong with them and how to mend it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from her.errors import InputError
from her.policies.actions import ActionSpec
from her.policies.observations import GOAL_KEYS, ObservationSpec

_SMALLEST_IMAGE_SIDE = 8


def observation_spec_for(space: gym.Space, name: str) -> ObservationSpec:
    if isinstance(space, spaces.Dict) and set(GOAL_KEYS) <= space.keys():
        shapes = {key: _vector_shape(space[key], f"{name}'s {key}") for key in GOAL_KEYS}
        if shapes["achieved_goal"] != shapes["desired_goal"]:
            raise InputError(
                f"{name}'s achieved_goal has shape {shapes['achieved_goal']} and its desired_goal "
                f"{shapes['desired_goal']}. Hindsight puts one in the place of the other: give them the same shape."
            )
        return ObservationSpec("goal", shapes)
    if _is_image(space):
        return ObservationSpec("image", {"observation": tuple(space.shape or ())})
    if isinstance(space, spaces.Dict):
        form, parts = "dict", {str(key): part for key, part in space.items()}
    elif isinstance(space, spaces.Tuple):
        form, parts = "tuple", {str(index): part for index, part in enumerate(space)}
    else:
        form, parts = "array", {"observation": space}
    shapes = {key: _vector_shape(part, f"{name}'s {key}") for key, part in parts.items()}
    one_hot = {key: (int(part.start), int(part.n)) for key, part in parts.items() if isinstance(part, spaces.Discrete)}
    return ObservationSpec(form, shapes, one_hot)  # type: ignore[arg-type]


def action_spec_for(space: gym.Space, name: str) -> ActionSpec:
    if isinstance(space, spaces.Discrete):
        return ActionSpec(np.array(space.start, np.int64), np.array(space.start + space.n - 1, np.int64))
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype or int, np.floating):
        raise InputError(
            f"{name} has several discrete or nested actions ({space}). "
            "Expose one Box of floats, or one Discrete, through a gymnasium.ActionWrapper."
        )
    if not (np.abs([space.low, space.high]) < 1e30).all():
        raise InputError(
            f"{name} has unbounded actions ({space}), and the policy scales its output to the bounds. "
            "Give the action space finite limits."
        )
    return ActionSpec(space.low, space.high)


def _is_image(space: gym.Space) -> bool:
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) in (2, 3) and sorted(shape)[-2] >= _SMALLEST_IMAGE_SIDE


def _vector_shape(space: gym.Space, what: str) -> tuple[int, ...]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        raise InputError(
            f"{what} is nested ({type(space).__name__}). Flatten it to one Box in a wrapper; in a goal task, give "
            "the wrapper a compute_reward that takes the flat goals."
        )
    if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete | spaces.Discrete):
        raise InputError(f"{what} is a {type(space).__name__} space. Encode it as a Box of numbers.")
    shape = tuple(space.shape or ())
    if _is_image(space) or (len(shape) > 2 and np.prod(shape) >= 1024):
        raise InputError(
            f"{what} looks like an image (shape {shape}). Encode it as a feature vector in a wrapper. "
            "Only dqn takes pixels, and only if the whole observation is one image of bytes."
        )
    return shape
