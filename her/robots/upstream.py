"""Works around faults of gymnasium-robotics 1.4.2, in memory. Each patch first tests for its fault."""

import contextlib
import functools
import io
import sys
import types
from typing import Any

import numpy as np


@functools.cache
def load_robotics() -> None:
    """Registers gymnasium-robotics' tasks and mends them."""
    with contextlib.redirect_stderr(io.StringIO()):  # a notice about Adroit, on every rank
        import gymnasium_robotics  # noqa: F401
    mend_joint_access()
    mend_pen_distance()


def mend_joint_access() -> bool:
    """From MuJoCo 3.12, `numpy_int in (enum, enum)` is false, and four asserts rely on it."""
    import mujoco
    from gymnasium_robotics.utils import mujoco_utils

    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint name="hinge"/><geom size="1"/></body></worldbody></mujoco>'
    )
    try:
        mujoco_utils.get_joint_qpos(model, mujoco.MjData(model), "hinge")
    except AssertionError:
        # That module alone gets a view of MuJoCo in which the joint types are plain integers.
        joints = types.SimpleNamespace(**{k: int(v) for k, v in mujoco.mjtJoint.__members__.items()})
        mujoco_utils.mujoco = types.SimpleNamespace(**vars(mujoco) | {"mjtJoint": joints})
        return True
    return False


def mend_pen_distance() -> bool:
    """To ignore the pen's z angle, `_goal_distance` indexes the batch axis instead of the angle axis."""
    from gymnasium_robotics.envs.shadow_dexterous_hand import MujocoManipulateEnv
    from gymnasium_robotics.utils import rotations

    original = MujocoManipulateEnv._goal_distance
    pen = types.SimpleNamespace(target_position="ignore", target_rotation="xyz", ignore_z_target_rotation=True)
    poses = np.random.default_rng(0).normal(size=(2, 4, 7))
    poses[..., 3:] /= np.linalg.norm(poses[..., 3:], axis=-1, keepdims=True)
    if np.allclose(original(pen, *poses)[1], [original(pen, a, b)[1] for a, b in zip(*poses, strict=True)]):
        return False

    def goal_distance(self: Any, achieved: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if achieved.ndim == 1 or not self.ignore_z_target_rotation:
            return original(self, achieved, goal)
        angles = rotations.quat2euler(achieved[..., 3:])
        angles[..., 2] = rotations.quat2euler(goal[..., 3:])[..., 2]
        aligned = np.concatenate([achieved[..., :3], rotations.euler2quat(angles)], axis=-1)
        all_angles = types.SimpleNamespace(
            target_position=self.target_position,
            target_rotation=self.target_rotation,
            ignore_z_target_rotation=False,
        )
        return original(all_angles, aligned, goal)

    MujocoManipulateEnv._goal_distance = goal_distance
    return True


def forget_last_episode(env: Any) -> None:
    """HandManipulate's reset keeps the solver's warm start, so a seed alone would not fix an episode."""
    if "gymnasium_robotics" not in sys.modules:
        return
    import mujoco
    from gymnasium_robotics.envs.shadow_dexterous_hand import MujocoManipulateEnv

    if isinstance(env, MujocoManipulateEnv):
        mujoco.mj_resetData(env.model, env.data)
