"""A goal with an angle among its entries. The angle counts as a length: the arc that the object's rim must travel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from her.arrays import library
from her.goals.point import Point, Reading
from her.goals.rotations import matrices


@dataclass(frozen=True)
class Angled(Point, stored_as="angled"):
    angle: Sequence[int] = ()  # the entries that hold it: one number, a cosine and a sine, or a quaternion
    unit: float = 1.0  # the radians in 1 of that one number; negative if it counts clockwise
    symmetry: int = 1  # how many times in a whole turn the object looks the same
    radius: float = 1.0

    @property
    def places(self) -> list[int]:
        """The other entries."""
        return [entry for entry in self.entries if entry not in self.angle]

    @property
    def point_size(self) -> int:
        return len(self.places) + (9 if len(self.angle) == 4 else 2)

    def radians(self, goals: Any) -> Any:
        """[n], of an angle in the plane."""
        first = goals[:, self.angle[0]]
        return self.unit * first if len(self.angle) == 1 else library(goals).atan2(goals[:, self.angle[1]], first)

    def as_point(self, goals: Any) -> Any:
        if len(self.angle) < 4:
            return self.point_at(goals[:, self.places], self.radians(goals))
        # Two matrices lie about √2 times their angle apart, whichever entry of the quaternions is w.
        axes = matrices(goals[:, list(self.angle)]).reshape(-1, 9) * (self.radius / math.sqrt(2))
        return library(goals).concatenate([goals[:, self.places], axes], axis=1)

    def point_at(self, places: Any, radians: Any) -> Any:
        xp, turned = library(places), self.symmetry * radians[:, None]
        rim = [own(turned) * (self.radius / self.symmetry) for own in (xp.cos, xp.sin)]
        return xp.concatenate([places, *rim], axis=1)

    def position(self, goals: Any) -> Any:
        return goals[:, self.places[:3]]

    def counted(self, goals: Any) -> Any:
        return self.as_point(goals)

    def shown(self, reading: Reading, past: Any = None) -> Reading:
        return reading._replace(achieved=self.as_point(reading.achieved), desired=self.as_point(reading.desired))
