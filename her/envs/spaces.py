"""Says what is wrong with a task's spaces, and how to mend it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from her.envs.batch import GOAL_KEYS
from her.errors import InputError


def check_goal_spaces(env: gym.Env, name: str) -> None:
    observations = env.observation_space
    present = observations.spaces if isinstance(observations, spaces.Dict) else {}
    if missing := [key for key in GOAL_KEYS if key not in present]:
        raise InputError(
            f"{name} is not a goal task: its observation space lacks {', '.join(missing)}. Hindsight needs a "
            "Dict space of observation, achieved_goal and desired_goal, and a compute_reward method."
        )
    for key in GOAL_KEYS:
        _check_vector(present[key], f"{name}'s {key}")
    achieved, desired = present["achieved_goal"].shape, present["desired_goal"].shape
    if achieved != desired:
        raise InputError(
            f"{name}'s achieved_goal has shape {achieved} and its desired_goal {desired}. "
            "Hindsight puts one in the place of the other: give them the same shape."
        )
    _check_actions(env.action_space, name)


def _check_vector(space: gym.Space, what: str) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        raise InputError(
            f"{what} is nested ({type(space).__name__}). Flatten it to one Box in a wrapper, and give the "
            "wrapper a compute_reward that takes the flat goals."
        )
    if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete | spaces.Discrete):
        raise InputError(f"{what} is a {type(space).__name__} space. Encode it as a Box of numbers.")
    shape = space.shape or ()
    if len(shape) > 1 and np.prod(shape) >= 64 and (space.dtype == np.uint8 or len(shape) > 2):
        raise InputError(
            f"{what} looks like an image (shape {shape}), and the networks take state vectors. "
            "Encode it as a feature vector in a wrapper."
        )


def _check_actions(space: gym.Space, name: str) -> None:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype or int, np.floating):
        raise InputError(
            f"{name} has discrete or nested actions ({space}), and DDPG needs continuous ones. "
            "Expose one Box of floats through a gymnasium.ActionWrapper."
        )
    if not (np.abs([space.low, space.high]) < 1e30).all():
        raise InputError(
            f"{name} has unbounded actions ({space}), and the policy scales its output to the bounds. "
            "Give the action space finite limits."
        )
