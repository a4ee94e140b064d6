"""Brings an arm slowly to the pose in which its episodes start."""

import numpy as np

from her.arms.model.kinematics import shortened
from her.arms.task.control import Control

_SLOW = 0.3  # of the task's speeds
_NEAR = 0.1  # radians by which a joint that is at home may sag
_OPEN = 0.8


def homeward(control: Control, rows: np.ndarray) -> np.ndarray:
    """One robot's next joint targets. The effector first rises clear of the work, and then stays that high."""
    chain, before, ready = control.chain, control.commanded[rows], np.array([control.layout.ready])
    most, far = _SLOW * control.joint_step, _SLOW * control.effector_step
    joints = before + shortened(ready - before, most)
    point, place, home = chain.positions(np.vstack([before, joints, ready]))
    clear = (home[2] + control.layout.workspace[0][2]) / 2
    if place[2] < clear:
        place[2] = min(point[2] + far, clear)
        joints = before + shortened(chain.step_to(joints, place[None], most=2 * most) - before, most)
    joints = before + (joints - before) / max(np.abs(chain.positions(joints) - point).max() / far, 1)
    return control.limited(rows, point[None], joints)


def is_home(control: Control, opening: np.ndarray) -> bool:
    """`opening` is the gripper's, as measured, and is empty if there is none."""
    ready = np.array(control.layout.ready)
    arrived = np.allclose(control.commanded[0], ready, atol=1e-6) and np.abs(control.measured[0] - ready).max() < _NEAR
    return bool(arrived and (opening > _OPEN).all())
