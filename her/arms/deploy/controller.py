"""Runs a policy that was trained on a task file, on a robot."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from her.arms.task.control import Control, Gripper, Layout, Readings
from her.errors import InputError
from her.policies.loading import load_policy
from her.policies.policy import Policy

_ONLY = np.arange(1)
_PLAUSIBLE = 10  # times the workspace's diagonal
_JOINT_MARGIN = 0.5  # as a share of the joint's range


class Controller:
    """Turns measured joints, objects and goals into actuator targets. It needs MuJoCo, but neither torch nor MPI."""

    def __init__(self, policy: Policy | str | os.PathLike[str], *, actor: Any = None) -> None:
        policy = getattr(policy, "policy", policy)  # what `her.train` returns stands for its last policy
        self.policy = policy if isinstance(policy, Policy) else load_policy(policy, actor=actor)
        origin = self.policy.origin
        if "arm" not in origin or origin.get("wrapper"):
            raise InputError(
                f"A Controller needs a policy that was trained on a task file without wrappers, and this one is from "
                f"{origin.get('env')}. Use her.load_policy, and build its observations yourself."
            )
        arm = origin["arm"]
        self._layout = layout = Layout(**arm | {"gripper": arm["gripper"] and Gripper(**arm["gripper"])})
        self._control = Control(layout, 1)
        self.period = layout.period
        self.joints = [*layout.joints, *([layout.gripper.joint] if layout.gripper else [])]
        self.objects = list(layout.objects)
        self.actuators = [*self._control.actuators, *layout.held]
        self.reset()

    def reset(self) -> None:
        """Call it when an episode starts. The next targets then start from the measured joints."""
        self.policy.reset()
        self._starts: dict[str, np.ndarray] | None = None

    def act(
        self, joints: Mapping[str, Any], objects: Mapping[str, Any] | None = None, goals: Any = None
    ) -> dict[str, float]:
        """Call it once every `period` seconds. A call that is refused changes nothing."""
        layout, control = self._layout, self._control
        angles = np.array([_reading(joints, name, "joints", ()) for name in self.joints])
        poses = np.array([_reading(objects, name, "objects", (7,)) for name in layout.objects]).reshape(-1, 7)
        given = goals if isinstance(goals, Mapping) else {}
        names = layout.objects or [layout.effector]
        wanted = [name for name in names if name in given or name not in (*layout.bases, *layout.staying)]
        places = {name: _reading(goals, name, "goals", (3,)) for name in wanted}
        self._require_plausible(angles, poses, places)
        poses[:, 3:] /= np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
        readings = Readings(angles[None, : len(layout.joints)], angles[None, len(layout.joints) :], poses[None])
        if self._starts is None:
            control.begin(_ONLY, readings)
            self._starts = {name: poses[layout.objects.index(name), :3] for name in layout.staying}
        (observation,), (achieved,) = control.observe(_ONLY, readings)
        goal = control.stacked(self._starts | places)
        action = self.policy.act({"observation": observation, "achieved_goal": achieved, "desired_goal": goal})
        return dict(zip(control.actuators, control.targets(_ONLY, action[None])[0].tolist(), strict=True)) | layout.held

    def _require_plausible(self, angles: np.ndarray, poses: np.ndarray, goals: dict[str, np.ndarray]) -> None:
        """Degrees and millimetres would otherwise drive the arm, in silence."""
        layout = self._layout
        for name, angle, (low, high) in zip(layout.joints, angles, layout.limits, strict=False):
            if not low - _JOINT_MARGIN * (high - low) < angle < high + _JOINT_MARGIN * (high - low):
                raise InputError(
                    f"The joint {name} reads {angle:g}, far outside its range of {low:.3g} to {high:.3g}. "
                    "Give radians or metres, from the model's zero."
                )
        low, high = np.array(layout.workspace)
        for name, pose in [*zip(layout.objects, poses, strict=True), *goals.items()]:
            if np.linalg.norm(pose[:3] - (low + high) / 2) > _PLAUSIBLE * np.linalg.norm(high - low):
                raise InputError(
                    f"{pose[:3].tolist()} for {name} is far from the arm. Give metres, in the model's frame."
                )
            if len(pose) == 7 and not 0.9 < np.linalg.norm(pose[3:]) < 1.1:
                raise InputError(f"{name}'s pose must end in a unit quaternion, (qw, qx, qy, qz).")


def _reading(table: Any, name: str, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(table, Mapping) or name not in table:
        raise InputError(f"{kind} lacks {name}, so there are no targets. Pass it as {kind}={{{name!r}: ...}}.")
    wanted = {(): "one finite number", (3,): "(x, y, z), all finite", (7,): "(x, y, z, qw, qx, qy, qz), all finite"}
    try:
        value = np.array(table[name], float).reshape(shape)
        if np.isfinite(value).all():
            return value
    except (TypeError, ValueError):
        pass
    raise InputError(f"{kind}[{name!r}] must be {wanted[shape]}, not {table[name]!r:.100}.")
