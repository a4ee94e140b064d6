"""Forward and inverse kinematics of the chain from the arm's base to its effector."""

from typing import Any

import mujoco
import numpy as np

_DAMPING = 0.02  # metres for position, and radians for orientation
_TURN_SHARE = 0.5  # of the orientation's error, which one step removes
_POSTURE_SHARE = 0.1


def chain_xml(model: Any, body: int, point: np.ndarray, quat: np.ndarray, joints: list[int]) -> str:
    """A model of nothing but these joints, with a site at this pose on the body. A policy carries it."""

    def text(values: Any) -> str:
        return " ".join(map(repr, np.ravel(values).tolist()))

    xml = f'<site pos="{text(point)}" quat="{text(quat)}"/>'
    while body:
        inside = '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
        for joint in (model.joint(one) for one in joints if model.jnt_bodyid[one] == body):
            kind = "slide" if joint.type[0] == int(mujoco.mjtJoint.mjJNT_SLIDE) else "hinge"
            inside += (
                f'<joint type="{kind}" pos="{text(joint.pos)}" axis="{text(joint.axis)}" ref="{text(joint.qpos0)}"/>'
            )
        xml = f'<body pos="{text(model.body_pos[body])}" quat="{text(model.body_quat[body])}">{inside}{xml}</body>'
        body = model.body_parentid[body]
    return f'<mujoco><compiler angle="radian"/><worldbody>{xml}</worldbody></mujoco>'


class Chain:
    """Every method takes a batch of joint positions [n, joints]."""

    def __init__(self, xml: str, limits: Any) -> None:
        self.model = mujoco.MjModel.from_xml_string(xml)
        self.data = mujoco.MjData(self.model)
        self.low, self.high = np.array(limits, float).T

    def positions(self, joints: np.ndarray) -> np.ndarray:
        """Of the effector [n, 3]."""
        positions = np.empty((len(joints), 3))
        for own, position in zip(joints, positions, strict=True):
            self.data.qpos = own
            mujoco.mj_kinematics(self.model, self.data)
            position[:] = self.data.site_xpos[0]
        return positions

    def linearised(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The effector's positions [n, 3], rotation matrices [n, 3, 3] and Jacobians [n, 6, joints]."""
        count = len(joints)
        positions, axes, jacobians = np.empty((count, 3)), np.empty((count, 9)), np.empty((count, 6, self.model.nv))
        for row, own in enumerate(joints):
            self.data.qpos = own
            mujoco.mj_kinematics(self.model, self.data)
            mujoco.mj_comPos(self.model, self.data)
            mujoco.mj_jacSite(self.model, self.data, jacobians[row, :3], jacobians[row, 3:], 0)
            positions[row], axes[row] = self.data.site_xpos[0], self.data.site_xmat[0]
        return positions, axes.reshape(count, 3, 3), jacobians

    def step_to(
        self,
        joints: np.ndarray,
        targets: np.ndarray,
        directions: tuple[np.ndarray, np.ndarray] | None = None,
        posture: np.ndarray | None = None,
        most: float = np.inf,
    ) -> np.ndarray:
        """One step of damped least squares, of at most `most` in any joint.

        The position comes first. The freedom that is left turns the effector's own `directions[0]` [k, 3] towards the
        world's `directions[1]`, and what is left after that leads to the `posture`.
        """
        positions, axes, jacobians = self.linearised(joints)
        errors = (targets - positions)[:, :, None]
        # A joint at its limit cannot help, so the others must do without it.
        pull = (jacobians[:, :3] * errors).sum(1)
        jacobians *= ~(((joints <= self.low) & (pull < 0)) | ((joints >= self.high) & (pull > 0)))[:, None]
        inverse = _damped_inverse(jacobians[:, :3])
        move = inverse @ errors
        if directions is not None:
            free = np.eye(self.model.nv) - inverse @ jacobians[:, :3]
            turn = np.cross(directions[0] @ axes.mT, directions[1]).sum(1)[:, :, None]
            turning = jacobians[:, 3:] @ free
            inverse = _damped_inverse(turning, 5 * _DAMPING)
            move += free @ inverse @ (_TURN_SHARE * turn - jacobians[:, 3:] @ move)
            if posture is not None:
                move += (free - inverse @ turning) @ (_POSTURE_SHARE * (posture - joints))[:, :, None]
        return (joints + shortened(move[:, :, 0], most)).clip(self.low, self.high)

    def held(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `directions` that keep the effector turned as it is in this one pose."""
        return np.eye(3), self.linearised(joints[None])[1][
            0
        ].T / 2  # half of the sum of their cross products is the turn

    def solve(self, joints: np.ndarray, targets: np.ndarray, directions: Any = None, steps: int = 40) -> np.ndarray:
        for _ in range(steps):
            joints = self.step_to(joints, targets, directions, most=0.3)
        for _ in range(5):
            joints = self.step_to(joints, targets, most=0.3)
        return joints


def shortened(moves: np.ndarray, most: float) -> np.ndarray:
    """Each row in its own direction, with no entry above `most`."""
    return moves / np.maximum(np.abs(moves).max(1, keepdims=True) / most, 1)


def _damped_inverse(jacobians: np.ndarray, damping: float = _DAMPING) -> np.ndarray:
    return np.linalg.solve(jacobians @ jacobians.mT + damping**2 * np.eye(3), jacobians).mT
