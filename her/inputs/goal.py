"""The inputs that describe the desired goal."""

import math
from dataclasses import dataclass
from typing import Any

from her.goals.point import Reading
from her.goals.pose import Pose
from her.inputs.input import Input, magnified, offset_units


@dataclass(frozen=True)
class Goal(Input, stored_as="goal"):
    reads = ("desired",)
    size: int

    @property
    def units(self) -> list[str]:
        return ["goal"] * self.size

    def compute(self, xp: Any, reading: Reading) -> Any:
        return reading.desired


@dataclass(frozen=True)
class Offset(Input, stored_as="offset"):
    reads = ("achieved", "desired")
    size: int
    near: float | None

    @property
    def units(self) -> list[str]:
        return offset_units(self.size, self.near)

    def compute(self, xp: Any, reading: Reading) -> Any:
        offset = reading.desired - reading.achieved
        return [offset, *magnified(xp, offset, self.near)]


@dataclass(frozen=True)
class Place(Input, stored_as="place"):
    """The offset to a pose's position."""

    reads = ("achieved", "desired", "acting")
    goal: Pose
    near: float | None
    within: float | None  # radians: until the turn is this small, the policy is shown zeros, and so turns first

    @property
    def units(self) -> list[str]:
        return offset_units(3, self.near)

    def compute(self, xp: Any, reading: Reading) -> Any:
        offset = self.goal.offset(reading.achieved, reading.desired)
        offsets = [offset, *magnified(xp, offset, self.near)]
        if not self.within:
            return offsets
        if reading.acting:
            shown = self.goal.turn(reading.achieved, reading.desired)[:, :1] > math.cos(self.within / 2)
        else:  # a sample that is only to turn has the object's own position as its goal
            shown = (offset != 0).any(1)[:, None]
        return [one * shown for one in offsets]


@dataclass(frozen=True)
class Turn(Input, stored_as="turn"):
    reads = ("achieved", "desired", "acting")
    goal: Pose
    near: float | None  # radians
    most: float | None  # radians: an acting policy is shown no larger turn

    @property
    def units(self) -> list[str]:
        return ["goal"] * (4 + 5 if self.near else 4)

    def compute(self, xp: Any, reading: Reading) -> Any:
        # Learning sees the whole turn, because that is what the reward is paid for.
        goals = reading.achieved, reading.desired
        turn = self.goal.near_turn(*goals, self.most) if reading.acting and self.most else self.goal.turn(*goals)
        if not self.near:
            return turn
        # A small turn's quaternion lies about half its angle from (1, 0, 0, 0).
        return [turn, *magnified(xp, xp.concatenate([turn[:, :1] - 1, turn[:, 1:]], axis=1), self.near / 2)]
