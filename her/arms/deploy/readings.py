"""Turns what a caller passes into arrays, or says what is wrong with its form."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from her.arms.task.control import Readings
from her.arms.task.goals import yaws
from her.arms.task.layout import Layout
from her.errors import InputError, suggestion

_POSE = "(x, y, z, qw, qx, qy, qz) or a 4x4 matrix, all finite"
_LOST = np.full(7, np.nan)
_JOINT_SLACK = 0.1  # of its range
_LARGEST = 1e100  # squares of larger numbers overflow


def read_robot(layout: Layout, joints: Any, objects: Any, arm_only: bool = False) -> Readings:
    """Of one robot. Other joints and objects than the task's are ignored."""

    def angles(names: list[str]) -> np.ndarray:
        return np.array([_numbers(joints, name, "joints", "one finite number", 1) for name in names]).reshape(1, -1)

    arm, gripper = angles(layout.joints), angles([layout.gripper.joint] if layout.gripper else [])
    if arm_only:
        return Readings(arm, gripper, np.full((1, len(layout.things), 7), np.nan))
    poses = [_LOST if _is_lost(objects, name) else _pose(objects, name, "objects") for name in layout.objects]
    for name, handle in layout.handles.items():
        poses.append(_LOST if _is_lost(joints, name) else handle.poses(_position(layout, joints, name, "joints"))[0])
    return Readings(arm, gripper, np.array(poses).reshape(1, -1, 7))


def read_goals(layout: Layout, goals: Any) -> dict[str, np.ndarray]:
    """The places (x, y, z, yaw) that were given. An object that stays, or goes in or on another, needs none."""
    names = [name for name in layout.parts if name not in layout.seats or layout.symmetry]
    goals = {} if goals is None else goals
    if not isinstance(goals, Mapping):
        raise InputError(f"goals must say whose they are. Pass them as goals={{{layout.parts[0]!r}: (x, y, z)}}.")
    for name in goals:
        if name not in names:
            raise InputError(
                f"goals has {name!r:.100}, which is not in the task.{suggestion(str(name), names)} "
                f"A goal can be given for: {', '.join(names) or 'nothing'}."
            )
    wanted = [name for name in names if name in goals or name not in (*layout.bases, *layout.staying)]
    return {name: _goal(layout, goals, name) for name in wanted}


def _goal(layout: Layout, goals: Any, name: str) -> np.ndarray:
    if name in layout.handles:
        return layout.handles[name].place(_position(layout, goals, name, "goals")[0])
    if layout.symmetry:
        pose = _pose(goals, name, "goals")
        return np.append(pose[:3], yaws(pose[3:]))
    if _numbers(goals, name, "goals", "(x, y, z), all finite", 3, 7, 16).size > 3:  # a pose, whose turn does not count
        return _pose(goals, name, "goals")[:3]
    return np.array(goals[name], float).ravel()


def _is_lost(table: Any, name: str) -> bool:
    return isinstance(table, Mapping) and table.get(name, ()) is None


def _position(layout: Layout, table: Any, name: str, kind: str) -> np.ndarray:
    """Of a joint of the scene, as [1]."""
    position, (low, high) = _numbers(table, name, kind, "one finite number", 1).reshape(1), layout.handles[name].limits
    if abs(position - position.clip(low, high)) > _JOINT_SLACK * (high - low):
        raise InputError(
            f"{kind}[{name!r}] is {position[0]:g}, outside {low:.3g} to {high:.3g}. Give radians or metres."
        )
    return position


def _pose(table: Any, name: str, kind: str) -> np.ndarray:
    numbers = _numbers(table, name, kind, _POSE + ", or None if it is lost" * (kind == "objects"), 7, 16)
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
