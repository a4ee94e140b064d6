"""All that control needs to know of a task, as JSON can hold it. A saved policy carries it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Gripper:
    actuator: str
    joint: str
    targets: tuple[float, float]  # closed, and open
    positions: tuple[float, float]  # of its joint, likewise
    followers: dict[str, tuple[float, float]] = field(default_factory=dict)  # the other fingers' actuators and targets
    squeeze: float = 1  # the share of its travel by which its target may lie inside what it grips

    @property
    def ends(self) -> dict[str, tuple[float, float]]:
        return {self.actuator: self.targets} | self.followers


@dataclass(frozen=True)
class Wrist:
    """It can turn the hand about the vertical. Its yaw is 0 in the ready pose."""

    limits: list[float]  # of that yaw
    across: float  # the direction in which the fingers part, at a yaw of 0
    grips: dict[str, list[list[float]]]  # for each object, the directions of its own in which it is narrowest


@dataclass(frozen=True)
class Handle:
    """The place at which a drawer, a door or a lever is held. It is treated as an object that moves on a rail."""

    point: list[float]  # where it is while its joint is at 0
    axis: list[float]
    anchor: list[float] | None  # of a hinge
    limits: list[float]

    def poses(self, positions: np.ndarray) -> np.ndarray:
        """[n, 7], for these positions [n] of the joint."""
        axis, amount = np.array(self.axis), positions[:, None]
        if self.anchor is None:
            return np.hstack([self.point + amount * axis, np.tile([1, 0, 0, 0], (len(amount), 1))])
        arm = np.subtract(self.point, self.anchor)
        moves = (np.cos(amount) - 1) * (arm - arm @ axis * axis) + np.sin(amount) * np.cross(axis, arm)
        return np.hstack([self.point + moves, np.cos(amount / 2), np.sin(amount / 2) * axis])

    def place(self, position: float) -> np.ndarray:
        """(x, y, z, yaw), for one position of the joint."""
        (pose,) = self.poses(np.array([position]))
        return np.append(pose[:3], 2 * np.arctan2(pose[6], pose[3]))


@dataclass(frozen=True)
class Seat:
    """Where an object is to rest: in a container, or on a support."""

    carrier: str | None  # the object or the joint that it moves with
    point: list[float]  # for the object's origin, in the carrier's frame or else in the world's
    radii: list[float]  # how far from there that origin may lie, in evenly spaced directions
    headroom: float  # and how much higher


@dataclass(frozen=True)
class Layout:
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
    bases: dict[str, tuple[str, float]]  # `on` in version 1: the object below, and the height between the two
    staying: list[str]  # the objects whose goal is where they start
    tolerance: float | None = None  # older policies do not know it
    handles: dict[str, Handle] = field(default_factory=dict)  # by their joints' names
    seats: dict[str, Seat] = field(default_factory=dict)  # by their objects' names
    scenery: list[str] = field(default_factory=list)  # the objects and joints that are tracked, but have no goal
    sizes: list[float] = field(default_factory=list)  # of the objects, and then of the handles
    symmetry: int = 0  # of an object whose goal has a yaw: how often in a turn it looks the same
    angle_tolerance: float = 0
    gentle: bool = False
    wrist: Wrist | None = None
    hand: list[list[float]] = field(default_factory=list)  # balls (x, y, z, radius) around it, in the effector's frame
    tip: Sequence[float] = (0, 0)  # the mean and the largest radius of that part of it which can push an object
    floor: float | None = None  # the height that a gentle hand stays above
    droop: float = 0  # by which the hand hangs below its target in the ready pose, with the softest servos
    level: bool = False  # whether it pushes at that height, and stays near its object
    keep_out: list[float] = field(default_factory=list)  # (x, y, radius) of the base, where the arm would hit itself
    grasps: list[list[float]] = field(default_factory=list)  # where things are gripped: each one's width, and its top
    # The rest serves only to check a robot's readings. What is not known is checked more loosely.
    opening: float | None = None  # the share of the gripper's travel that `gripper` spans
    table: float | None = None  # its height
    hulls: dict[str, list[list[float]]] = field(default_factory=dict)  # of the objects; see model/resting.py

    @classmethod
    def read(cls, table: dict[str, Any]) -> Self:
        table = dict(table)
        for key, kind in (("gripper", Gripper), ("wrist", Wrist)):
            table[key] = table.get(key) and kind(**table[key])
        for key, each in (("handles", Handle), ("seats", Seat)):
            table[key] = {name: each(**own) for name, own in table.get(key, {}).items()}
        return cls(**table)

    @property
    def things(self) -> list[str]:
        """All that has a pose."""
        return [*self.objects, *self.handles]

    @property
    def parts(self) -> list[str]:
        """All that has a goal."""
        return [name for name in self.things if name not in self.scenery] or [self.effector]
