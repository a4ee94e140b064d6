"""Finds the MuJoCo simulation inside any task."""

import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import mujoco

from her.envs.layers import layers

_DEPTH = 3  # as in env.physics.data.ptr


def owners(env: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """The task and its wrappers, and then the objects that they hold, nearest first."""
    level = [env.unwrapped, *layers(env)]
    for _ in range(depth + 1):
        yield from level
        held = (value for owner in level for value in vars(owner).values())
        level = [one for one in held if hasattr(one, "__dict__") and not (callable(one) or isinstance(one, gym.Space))]


def simulation_in(env: Any) -> Any:
    """Its `MjData`, or None."""
    for owner in owners(env):
        # `data` comes first, since a task may keep another one for its own sums.
        for value in (vars(owner).get("data"), vars(owner).get("_data"), *vars(owner).values()):
            if isinstance(value, mujoco.MjData):
                return value
    return None


def posed(data: Any) -> Any:
    """Scratch data with up-to-date positions. A task's own lag by one substep, and its next step may read them."""
    scratch = _scratch(data.model)
    scratch.qpos, scratch.mocap_pos, scratch.mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
    mujoco.mj_kinematics(data.model, scratch)
    return scratch


def is_free(model: Any, joint: int) -> bool:
    return int(model.jnt_type[joint]) == int(mujoco.mjtJoint.mjJNT_FREE)


_scratch = functools.lru_cache(maxsize=1)(mujoco.MjData)
