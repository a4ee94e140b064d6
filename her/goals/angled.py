"""A goal with an angle among its entries. The angle counts as a length: the arc that the object's rim must travel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from her.arrays import float32, library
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

    def offset(self, achieved: Any, desired: Any) -> Any:
        return self.as_point(desired) - self.as_point(achieved)

    def counted(self, goals: Any) -> Any:
        return self.as_point(goals)

    def shown(self, reading: Reading, past: Any = None) -> Reading:
        return reading._replace(achieved=self.as_point(reading.achieved), desired=self.as_point(reading.desired))


@dataclass(frozen=True)
class InOwnFrame(Angled, stored_as="in-own-frame"):
    """An object that turns in the plane of the goal's first two places. The networks see the scene from the object.

    A push then looks the same however the object lies, so what is learnt at one angle holds at all.
    """

    effector: Sequence[int] = ()  # the observation's two columns for that plane
    actions: Sequence[int] = ()  # the two that move the effector in it
    observation_size: int = 0
    hidden: Sequence[int] = ()  # its columns that only say, in the world's frame, what the networks see in the object's

    def into_frame(self, achieved: Any, vectors: Any) -> Any:
        return _turned(vectors, [(0, 1)], -self.radians(achieved))

    def actions_into_frame(self, achieved: Any, actions: Any) -> Any:
        return _turned(actions, [self.actions], -self.radians(achieved))

    def actions_out_of_frame(self, achieved: Any, actions: Any) -> Any:
        radians = float32(self.radians(achieved.reshape(-1, self.size)))
        return _turned(actions, [self.actions], radians).clip(-1, 1)

    def shown(self, reading: Reading, past: Any = None) -> Reading:
        observation, achieved, desired, history = reading[:4]
        xp, back, (x, y) = library(achieved), -self.radians(achieved), self.places[:2]
        origin = {0: achieved[:, x], 1: achieved[:, y]}
        here, there = (_moved(goals[:, self.places], origin) for goals in (achieved, desired))
        observation = _moved(observation, dict(zip(self.effector, origin.values(), strict=True)))
        observation = _replaced(_turned(observation, [self.effector], back), dict.fromkeys(self.hidden, 0 * back))
        for start in range(0, past.changes_width, past.reading_size) if past else ():
            goal = start + self.observation_size
            turn = [goal + entry for entry in self.angle]
            vectors = [[start + column for column in self.effector], (goal + x, goal + y), *[turn] * (len(turn) == 2)]
            columns = dict.fromkeys([start + column for column in self.hidden], 0 * back)
            if len(turn) == 1:  # where the angle wraps round, its change jumps by whole turns
                columns[turn[0]] = xp.sin(self.symmetry * self.unit * history[:, turn[0]])
            history = _replaced(_turned(history, vectors, back), columns)
        if past and past.past_actions:
            starts = range(past.changes_width, past.width, past.action_size)
            history = _turned(history, [[start + action for action in self.actions] for start in starts], back)
        return reading._replace(
            observation=observation,
            achieved=self.point_at(here, xp.zeros_like(back)),
            desired=self.point_at(_turned(there, [(0, 1)], back), self.radians(desired) + back),
            history=history,
        )


def _moved(rows: Any, origin: dict[int, Any]) -> Any:
    return _replaced(rows, {column: rows[:, column] - start for column, start in origin.items()})


def _turned(rows: Any, pairs: Sequence[Sequence[int]], radians: Any) -> Any:
    """Each pair of columns is a vector in the plane."""
    cosine, sine = library(rows).cos(radians), library(rows).sin(radians)
    new: dict[int, Any] = {}
    for x, y in pairs:
        new |= {x: cosine * rows[:, x] - sine * rows[:, y], y: sine * rows[:, x] + cosine * rows[:, y]}
    return _replaced(rows, new)


def _replaced(rows: Any, columns: dict[int, Any]) -> Any:
    pieces, start = [], 0
    for column in sorted(columns):
        pieces += [rows[:, start:column], columns[column][:, None]]
        start = column + 1
    return library(rows).concatenate([*pieces, rows[:, start:]], axis=1)
