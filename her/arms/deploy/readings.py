"""Turns what a caller passes into arrays, or says what is wrong with its form."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from her.arms.task.control import Layout, Readings
from her.errors import InputError, suggestion

_POSE = "(x, y, z, qw, qx, qy, qz) or a 4x4 matrix, all finite, or None if it is lost"
_LARGEST = 1e100  # squares of larger numbers overflow


def read_robot(layout: Layout, joints: Any, objects: Any) -> Readings:
    """Of one robot. Other joints and objects than the task's are ignored."""

    def angles(names: list[str]) -> np.ndarray:
        return np.array([_numbers(joints, name, "joints", "one finite number", 1) for name in names]).reshape(1, -1)

    arm, gripper = angles(layout.joints), angles([layout.gripper.joint] if layout.gripper else [])
    return Readings(arm, gripper, np.array([_pose(objects, name) for name in layout.objects]).reshape(1, -1, 7))


def read_goals(layout: Layout, goals: Any) -> dict[str, np.ndarray]:
    """The goals that were given. An object that stays, or goes on another, needs none."""
    names = layout.objects or [layout.effector]
    goals = {} if goals is None else goals
    if not isinstance(goals, Mapping):
        raise InputError(f"goals must say whose they are. Pass them as goals={{{names[0]!r}: (x, y, z)}}.")
    for name in goals:
        if name not in names:
            raise InputError(
                f"goals has {name!r:.100}, which is not in the task.{suggestion(str(name), names)} "
                f"A goal can be given for: {', '.join(names)}."
            )
    wanted = [name for name in names if name in goals or name not in (*layout.bases, *layout.staying)]
    return {name: _numbers(goals, name, "goals", "(x, y, z), all finite", 3).ravel() for name in wanted}


def _pose(objects: Any, name: str) -> np.ndarray:
    if isinstance(objects, Mapping) and objects.get(name, ()) is None:
        return np.full(7, np.nan)  # the tracker has lost it
    numbers = _numbers(objects, name, "objects", _POSE, 7, 16)
    if numbers.size == 7:
        position, quat = np.split(numbers.ravel(), [3])
        if not 0.9 < np.linalg.norm(quat) < 1.1:
            raise InputError(f"{name}'s pose must end in a unit quaternion, (qw, qx, qy, qz).")
        return np.concatenate([position, quat / np.linalg.norm(quat)])
    if numbers.shape != (4, 4) or not np.allclose(numbers[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(
            f"{name}'s matrix must have four rows, of which the last is (0, 0, 0, 1). Put the position in its last "
            "column, and transpose a matrix that has it in its last row."
        )
    rotation, quat = numbers[:3, :3], np.empty(4)
    if not (np.allclose(rotation.T @ rotation, np.eye(3), atol=0.05) and np.linalg.det(rotation) > 0):
        raise InputError(f"The first three columns of {name}'s matrix must be a rotation, with no scale or mirror.")
    mujoco.mju_mat2Quat(quat, rotation.ravel())
    return np.concatenate([numbers[:3, 3], quat])


def _numbers(table: Any, name: str, kind: str, form: str, *sizes: int) -> np.ndarray:
    if not isinstance(table, Mapping) or name not in table:
        raise InputError(f"{kind} lacks {name}, so there are no targets. Pass it as {kind}={{{name!r}: ...}}.")
    try:
        numbers = np.array(table[name], float)
        if numbers.size in sizes and (np.abs(numbers) < _LARGEST).all():
            return numbers.squeeze()
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{kind}[{name!r}] must be {form}, not {table[name]!r:.100}.")
