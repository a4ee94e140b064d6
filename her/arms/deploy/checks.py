"""Refuses readings and goals that cannot be true, since they would drive the arm in silence."""

import itertools

import mujoco
import numpy as np

from her.arms.model.resting import can_rest
from her.arms.task.control import Control, Readings
from her.errors import InputError

_HINGE_SLACK, _SLIDE_SLACK = 0.1, 0.01  # radians and metres, for noise and calibration
_PLACE_SLACK = 0.05  # likewise for a position, as a share of the distance from the base to the workspace's far corner
_JUMP_STEPS = 3  # a delayed servo overshoots by one step, and a contact knocks it by less
_OBJECT_JUMP_SLACKS, _OBJECT_JUMP_STEPS = 4, 5
_TOUCH = 1.5  # an effector within this many of an object's radii may hold it in any tilt
_GRIPPER_SLACK = 0.25  # of its travel
_LEAST_OPENING = 0.25  # assumed where the task's is not known
_FAR = 10  # times the workspace's diagonal; an object may be pushed far, or fall to the floor
_UPRIGHT = 0.05  # the most that (qx, qy) measures in an upright pose, which is a tilt of 6 degrees
_CUBE = np.array([[*corner, 0] for corner in itertools.product((-1, 1), repeat=3)]) / np.sqrt(3)  # for unknown hulls


class Checks:
    """Where a method takes a `Control`, that holds the latest readings and targets of one robot."""

    def __init__(self, control: Control) -> None:
        self._layout = layout = control.layout
        self._chain = chain = control.chain
        self._low, self._high = np.array(layout.workspace)
        self._joint_slack = np.where(chain.model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE, _SLIDE_SLACK, _HINGE_SLACK)
        base = chain.model.body_pos[1]
        self._place_slack = _PLACE_SLACK * np.linalg.norm(np.maximum(self._high - base, base - self._low))
        self._object_jump = max(_OBJECT_JUMP_SLACKS * self._place_slack, _OBJECT_JUMP_STEPS * control.effector_step)
        self._table = -np.inf if layout.table is None else min(layout.table, self._low[2])
        # Objects lie on something, so the effector cannot be below both them and the arm's base.
        self._ground = min(self._low[2], base[2]) if layout.objects and layout.table is None else self._table

    def require_possible(self, readings: Readings) -> None:
        """What holds for any one set of readings."""
        layout = self._layout
        for name, angle, (low, high), slack in zip(
            layout.joints, readings.joints[0], layout.limits, self._joint_slack, strict=True
        ):
            _require_in_range(name, angle, low, high, slack)
        if layout.gripper:
            closed, opened = layout.gripper.positions
            travel = (opened - closed) / (layout.opening or _LEAST_OPENING)
            low, high = sorted([round(closed, 9) + 0.0, closed + travel])
            _require_in_range(layout.gripper.joint, readings.gripper[0, 0], low, high, _GRIPPER_SLACK * (high - low))
        if (depth := self._ground - self._chain.positions(readings.joints)[0, 2]) > self._place_slack:
            raise InputError(
                f"These joint readings put {layout.effector} {depth:.3f} m under the table. Check each joint's zero "
                "and direction against the model."
            )
        for name, place in zip(layout.objects, readings.objects[0, :, :3], strict=False):
            if np.linalg.norm(place - (self._low + self._high) / 2) > _FAR * np.linalg.norm(self._high - self._low):
                raise InputError(f"{place.tolist()} for {name} is far from the arm. Give metres, in the model's frame.")

    def require_reachable(self, goals: dict[str, np.ndarray]) -> None:
        low, high = self._low - self._place_slack, self._high + self._place_slack
        low[2] = max(low[2], self._table)
        for name, goal in goals.items():
            if name not in self._layout.seats and ((goal[:3] < low) | (goal[:3] > high)).any():
                raise InputError(
                    f"The goal {goal[:3].tolist()} for {name} lies outside the workspace, which runs from "
                    f"{self._low.round(3).tolist()} to {self._high.round(3).tolist()}. Give metres, in the model's "
                    "frame, or train on a wider goal region."
                )

    def require_following(self, control: Control, readings: Readings) -> None:
        """A joint lags, sticks or catches up, so it is between its last reading and its target, or near there.

        A misread joint looks just like an arm that was moved, so only the caller can say that an episode has begun.
        """
        angles, last, targets = readings.joints[0], control.measured[0], control.commanded[0]
        step = np.maximum(self._joint_slack, control.joint_step)
        jumped = np.abs(angles - angles.clip(*np.sort([last, targets], 0))) > _JUMP_STEPS * step
        for joint in np.flatnonzero(jumped | (np.abs(angles - targets) > control.lead + step)):
            raise InputError(
                f"The joint {self._layout.joints[joint]} reads {angles[joint]:.3g}, which cannot follow from its last "
                f"reading of {last[joint]:.3g} and its target of {targets[joint]:.3g}. If the arm was moved or a new "
                "episode has begun, call reset(). Otherwise check the joint's sensor and its servo."
            )

    def objects_jumped(self, control: Control, readings: Readings) -> bool:
        """Whether an object has moved much further in one period than the arm can push it."""
        return bool((np.abs(readings.objects[0, :, :3] - control.places[0, 1:]) > self._object_jump).any())

    def tilted(self, readings: Readings, swapped_only: bool) -> np.ndarray:
        """For each object, whether it is clear of the effector and in a tilt that it cannot rest in.

        `swapped_only` counts only those that would be upright if their quaternion had w last. Others may be leaning.
        """
        effector = self._chain.positions(readings.joints)[0]
        tilted = []
        for name, pose in zip(self._layout.objects, readings.objects[0], strict=False):
            hull = np.array(self._layout.hulls.get(name) or _CUBE * self._place_slack)
            radius = (np.linalg.norm(hull[:, :3], axis=1) + hull[:, 3]).max()
            counts = np.hypot(*pose[3:5]) < _UPRIGHT or (name in self._layout.hulls and not swapped_only)
            clear = np.linalg.norm(effector - pose[:3]) > _TOUCH * radius  # false for a lost object
            tilted.append(counts and clear and not can_rest(hull, pose[3:]))
        return np.array(tilted, bool)


def _require_in_range(name: str, reading: float, low: float, high: float, slack: float) -> None:
    if not low - slack <= reading <= high + slack:
        turned = low + (reading - low) % (2 * np.pi)
        wraps = abs(reading) < 2 * np.pi + slack and turned <= high
        raise InputError(
            f"The joint {name} reads {reading:g}, outside its range of {low:.3g} to {high:.3g}. Give radians or "
            "metres, from the model's zero."
            + f" If its readings wrap around, give this one as {turned:.3g}, and convert its targets back."
            * int(wraps)
        )
