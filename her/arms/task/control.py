"""From a robot's readings to an observation, and from an action to its targets. Training and a robot both use this."""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from her.arms.model.kinematics import Chain, shortened

_LEAD_PERIODS = 5  # how far the targets may run ahead of the joints, so that a blocked arm does not push ever harder
_GRIPPER_PERIODS = 3  # from open to closed


@dataclass(frozen=True)
class Gripper:
    actuator: str
    joint: str
    targets: tuple[float, float]  # closed, and open
    positions: tuple[float, float]  # of its joint, likewise
    followers: dict[str, tuple[float, float]] = field(default_factory=dict)  # the other fingers' actuators and targets

    @property
    def ends(self) -> dict[str, tuple[float, float]]:
        return {self.actuator: self.targets} | self.followers


@dataclass(frozen=True)
class Layout:
    """All that control needs to know, as JSON can hold it. A saved policy carries it."""

    chain: str  # MJCF
    joints: list[str]
    actuators: list[str]  # one for each of those joints
    ratios: list[float]  # an actuator's target, for each unit of its joint's position
    limits: list[list[float]]  # of each joint
    held: dict[str, float]  # the other actuators' targets
    gripper: Gripper | None
    ready: list[float]  # the joints' positions when the effector points down over the task
    workspace: list[list[float]]  # the corners of the box that the effector is kept in
    by_joints: bool
    speed: float
    joint_speed: float
    period: float
    effector: str
    objects: list[str]
    bases: dict[str, tuple[str, float]]  # for an object that goes on another: that one, and the height between them
    staying: list[str]  # the objects whose goal is where they start
    tolerance: float | None = None  # older policies do not know it
    # The rest serves only to check a robot's readings. What is not known is checked more loosely.
    opening: float | None = None  # the share of the gripper's travel that `gripper` spans
    table: float | None = None  # its height
    hulls: dict[str, list[list[float]]] = field(default_factory=dict)  # of the objects; see model/resting.py


class Readings(NamedTuple):
    """Of n robots."""

    joints: np.ndarray  # [n, joints]
    gripper: np.ndarray  # [n, 1 or 0]
    objects: np.ndarray  # [n, objects, 7]: positions, and quaternions with w first


class Control:
    """Runs up to `width` robots. `rows` says which of them a call is about."""

    def __init__(self, layout: Layout, width: int) -> None:
        self.layout = layout
        self.chain = Chain(layout.chain, layout.limits)
        self.action_size = (len(layout.joints) if layout.by_joints else 3) + bool(layout.gripper)
        self.actuators = [*layout.actuators, *(layout.gripper.ends if layout.gripper else [])]
        self.joint_step = layout.joint_speed * layout.period  # the most that a joint's target moves at a time
        self.effector_step = layout.speed * layout.period  # likewise for the effector, along each axis
        self.lead = _LEAD_PERIODS * self.joint_step
        self._ready = np.array(layout.ready)
        self._directions = self.chain.held(self._ready)
        self.measured, self.commanded = np.zeros((2, width, len(layout.joints)))  # the joints' latest positions
        self._opening = np.zeros((width, 1))  # commanded, from 0 to 1
        self.places = np.zeros((width, 1 + len(layout.objects), 3))  # of the effector and the objects

    def copy(self) -> Self:
        """One that goes on from here without changing this one."""
        other = copy.copy(self)
        vars(other).update({name: value.copy() for name, value in vars(self).items() if isinstance(value, np.ndarray)})
        return other

    def begin(self, rows: np.ndarray, readings: Readings) -> None:
        """An episode's first readings. `observe` must get them too."""
        self.commanded[rows] = readings.joints.clip(self.chain.low, self.chain.high)
        self.places[rows] = self._located(readings)
        if self.layout.gripper:
            self._opening[rows] = self.measured_opening(readings).clip(0, 1)

    def observe(self, rows: np.ndarray, readings: Readings) -> tuple[np.ndarray, np.ndarray]:
        """The observations, which begin with the effector's position, and the achieved goals."""
        count = len(rows)
        places = self._located(readings)
        targets = self.commanded[rows]
        parts = [places, places - self.places[rows], self.chain.positions(targets) - places[:, 0]]
        if self.layout.by_joints:
            parts += [readings.joints, targets - readings.joints]
        if self.layout.gripper:
            parts += [self.measured_opening(readings), self._opening[rows]]
        # The first two columns of each object's rotation matrix, which q and -q share.
        w, x, y, z = np.moveaxis(readings.objects[:, :, 3:], 2, 0)
        parts += [0.5 - y * y - z * z, x * y + w * z, x * z - w * y, x * y - w * z, 0.5 - x * x - z * z, y * z + w * x]
        self.measured[rows], self.places[rows] = readings.joints, places
        achieved = places[:, 1:] if self.layout.objects else places
        return np.concatenate([part.reshape(count, -1) for part in parts], 1), achieved.reshape(count, -1)

    def object_columns(self, width: int) -> list[int]:
        """Each object's columns in turn, in an observation of this width."""
        count = len(self.layout.objects)
        places = np.arange(6 * (1 + count)).reshape(2, 1 + count, 3)[:, 1:]
        return np.hstack([*places, np.arange(width - 6 * count, width).reshape(6, count).T]).ravel().tolist()

    def targets(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """For `actuators`, from actions in [-1, 1]. They move at a bounded speed, and stay within every limit."""
        return self.command(rows, self.next_joints(rows, actions), actions)

    def next_joints(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Where the actions lead the joints' targets."""
        layout, chain, most = self.layout, self.chain, self.joint_step
        actions = actions.clip(-1, 1)
        joints = before = self.commanded[rows]
        if layout.by_joints:
            joints = (before + most * actions[:, : len(layout.joints)]).clip(chain.low, chain.high)
        point = chain.positions(before)
        move = chain.positions(joints) - point if layout.by_joints else self.effector_step * actions[:, :3]
        wanted = self.next_point(point, point + move)
        if not layout.by_joints:
            joints = chain.step_to(joints, wanted, self._directions, self._ready, most)
        return self.limited(rows, point, chain.step_to(joints, wanted, most=most))

    def next_point(self, point: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """One step of the effector, towards the place in the workspace that is nearest to `wanted`."""
        low, high = self.layout.workspace
        return point + shortened(wanted.clip(low, high) - point, self.effector_step)

    def limited(self, rows: np.ndarray, point: np.ndarray, joints: np.ndarray) -> np.ndarray:
        """As far towards `joints` as the lead, the speeds and the limits allow. `point` is the effector's target."""
        before, measured = self.commanded[rows], self.measured[rows]
        joints = joints.clip(measured - self.lead, measured + self.lead)
        joints = before + shortened(joints - before, self.joint_step)
        # One step of inverse kinematics leaves an error, which must not add to the speed.
        excess = np.abs(self.chain.positions(joints) - point).max(1, keepdims=True) / self.effector_step
        return (before + (joints - before) / np.maximum(excess, 1)).clip(self.chain.low, self.chain.high)

    def command(self, rows: np.ndarray, joints: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Takes `joints` as the joints' targets, moves the gripper's by the actions, and gives the actuators'."""
        layout = self.layout
        self.commanded[rows] = joints
        targets = joints * layout.ratios
        if not layout.gripper:
            return targets
        change = (actions[:, -1:].clip(-1, 1) + 1) / 2 - self._opening[rows]
        self._opening[rows] += change.clip(-1 / _GRIPPER_PERIODS, 1 / _GRIPPER_PERIODS)
        closed, opened = np.array([*layout.gripper.ends.values()]).T
        return np.concatenate([targets, closed + (opened - closed) * self._opening[rows].clip(0, 1)], 1)

    def stacked(self, goals: dict[str, np.ndarray]) -> np.ndarray:
        """The desired goal, from the goals of the objects that go on no other."""

        def goal(name: str) -> np.ndarray:
            if name in goals:
                return goals[name]
            base, height = self.layout.bases[name]
            return goal(base) + np.array([0, 0, height])

        return np.concatenate([goal(name) for name in self.layout.objects or [self.layout.effector]])

    def _located(self, readings: Readings) -> np.ndarray:
        return np.concatenate([self.chain.positions(readings.joints)[:, None], readings.objects[:, :, :3]], 1)

    def measured_opening(self, readings: Readings) -> np.ndarray:
        closed, opened = self.layout.gripper.positions if self.layout.gripper else (0, 1)
        return (readings.gripper - closed) / (opened - closed)
