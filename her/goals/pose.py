"""A goal that is a position and then a quaternion."""

from dataclasses import dataclass
from typing import Any

from her.arrays import lengths, library
from her.goals.point import Point
from her.goals.rotations import Symmetry, rotation_between, shortened, swing_between, turned


@dataclass(frozen=True)
class Pose(Point, stored_as="pose"):
    size: int = 7
    symmetry: Symmetry | None = None

    def offset(self, achieved: Any, desired: Any) -> Any:
        return self.position(desired) - self.position(achieved)

    def turn(self, achieved: Any, desired: Any) -> Any:
        """The turns [n, 4] that the object must make. A rod's roll does not count."""
        between = swing_between if self.symmetry == "rod" else rotation_between
        return between(library(achieved), achieved[:, 3:], desired[:, 3:])

    def angle(self, achieved: Any, desired: Any) -> Any:
        turns = self.turn(achieved, desired)
        return 2 * library(turns).atan2(lengths(turns[:, 1:]), turns[:, 0])

    def near_turn(self, achieved: Any, desired: Any, most: float) -> Any:
        """The same turns, shortened to this many radians."""
        return shortened(library(achieved), self.turn(achieved, desired), most)

    def placed(self, achieved: Any, positions: Any, turns: Any) -> Any:
        """The goals at these positions that these turns lead to."""
        xp = library(achieved)
        return xp.concatenate([positions, turned(xp, achieved[:, 3:], turns)], axis=1)
