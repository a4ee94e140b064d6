"""The Fetch and Hand rewards in torch, so that relabelling stays on the learner's device."""

from typing import Any

import torch
from torch import Tensor


class RobotJudge:
    """For tasks as shipped: their rewards read no info and their episodes never terminate."""

    reads_info = False

    def __init__(self, env: Any) -> None:
        self._env = env

    def __call__(self, achieved: Tensor, goal: Tensor, infos: list[str]) -> tuple[Tensor, None]:
        env, sparse = self._env, self._env.reward_type == "sparse"
        achieved, goal = achieved.double(), goal.double()  # as the task computes, to agree at the threshold
        if not hasattr(env, "rotation_threshold"):
            distance = (achieved - goal).norm(dim=1)
            return -((distance > env.distance_threshold).double() if sparse else distance), None
        distance = (achieved[:, :3] - goal[:, :3]).norm(dim=1) * (env.target_position != "ignore")
        rotation, wanted = achieved[:, 3:], goal[:, 3:]
        if env.ignore_z_target_rotation:
            rotation = _quaternion(*_euler_angles(rotation)[:2], _euler_angles(wanted)[2])
        angle = 2 * (rotation * wanted).sum(1).clamp(-1, 1).arccos()
        if sparse:
            return ((distance < env.distance_threshold) & (angle < env.rotation_threshold)).double() - 1, None
        return -(10 * distance + angle), None


def _euler_angles(quaternion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The angles of R = Rx Ry Rz, gymnasium-robotics' convention."""
    w, x, y, z = (quaternion / quaternion.norm(dim=1, keepdim=True)).T
    r00, r01, r02 = 1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)
    r12, r22 = 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)
    return (-r12).atan2(r22), r02.atan2(r12.hypot(r22)), (-r01).atan2(r00)


def _quaternion(*angles: Tensor) -> Tensor:
    (cx, sx), (cy, sy), (cz, sz) = (((angle / 2).cos(), (angle / 2).sin()) for angle in angles)
    return torch.stack(
        [
            cx * cy * cz - sx * sy * sz,
            sx * cy * cz + cx * sy * sz,
            cx * sy * cz - sx * cy * sz,
            cx * cy * sz + sx * sy * cz,
        ],
        dim=1,
    )
