"""Goals of an object that is pushed in a plane. The networks see the scene, and act, in a frame that turns with it.

A push then looks the same in every direction, so what is learnt in one holds in all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from her.arrays import float32, library
from her.goals.angled import Angled
from her.goals.point import Point, Reading

Pairs = Sequence[Sequence[int]]  # of columns, each of which is a vector in the plane


class _Turning:
    size: int
    actions: Sequence[int]  # the two that move the effector in the plane

    def heading(self, achieved: Any, desired: Any) -> Any:
        """[n]: the angle of the frame's first axis."""
        raise NotImplementedError

    def into_frame(self, achieved: Any, desired: Any, vectors: Any) -> Any:
        return _turned(vectors, [(0, 1)], -self.heading(achieved, desired))

    def actions_into_frame(self, achieved: Any, desired: Any, actions: Any) -> Any:
        return _turned(actions, [self.actions], -self.heading(achieved, desired))

    def actions_out_of_frame(self, achieved: Any, desired: Any, actions: Any) -> Any:
        radians = float32(self.heading(achieved.reshape(-1, self.size), desired.reshape(-1, self.size)))
        return _turned(actions, [self.actions], radians).clip(-1, 1)

    def _past_actions(self, past: Any) -> Pairs:
        starts = range(past.changes_width, past.width, past.action_size)
        return [[start + action for action in self.actions] for start in starts]


@dataclass(frozen=True)
class InOwnFrame(_Turning, Angled, stored_as="in-own-frame"):
    """The object's own frame, for a goal with an angle. The plane is that of the goal's first two places."""

    effector: Sequence[int] = ()  # the observation's two columns for that plane
    actions: Sequence[int] = ()
    observation_size: int = 0
    hidden: Sequence[int] = ()  # its columns that only say, in the world's frame, what the networks see in the object's

    def heading(self, achieved: Any, desired: Any) -> Any:
        return self.radians(achieved)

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
            history = _turned(history, self._past_actions(past), back)
        return reading._replace(
            observation=observation,
            achieved=self.point_at(here, xp.zeros_like(back)),
            desired=self.point_at(_turned(there, [(0, 1)], back), self.radians(desired) + back),
            history=history,
        )


@dataclass(frozen=True)
class FacingGoal(_Turning, Point, stored_as="facing-goal"):
    """The frame that lies at the object and points at its goal. The plane is that of the goal's first two entries."""

    actions: Sequence[int] = ()
    observation_size: int = 0
    places: Pairs = ()  # in the observation
    vectors: Pairs = ()  # likewise, but with no origin

    def heading(self, achieved: Any, desired: Any) -> Any:
        # An exported policy divides one by the other, which would give NaN right at the goal.
        return library(achieved).atan2(desired[:, 1] - achieved[:, 1], desired[:, 0] - achieved[:, 0] + 1e-12)

    def shown(self, reading: Reading, past: Any = None) -> Reading:
        observation, achieved, desired, history = super().shown(reading)[:4]
        back, pairs = -self.heading(achieved, desired), [*self.places, *self.vectors]
        origin = {0: achieved[:, 0], 1: achieved[:, 1]}
        observation = _moved(observation, {pair[axis]: origin[axis] for pair in self.places for axis in origin})
        if past:
            read = [*pairs, (self.observation_size, self.observation_size + 1)]
            changes = [(at + x, at + y) for at in range(0, past.changes_width, past.reading_size) for x, y in read]
            history = _turned(history, [*changes, *self._past_actions(past)], back)
        return reading._replace(
            observation=_turned(observation, pairs, back),
            achieved=_moved(achieved, origin),
            desired=_turned(_moved(desired, origin), [(0, 1)], back),
            history=history,
        )


def _moved(rows: Any, origin: dict[int, Any]) -> Any:
    return _replaced(rows, {column: rows[:, column] - start for column, start in origin.items()})


def _turned(rows: Any, pairs: Pairs, radians: Any) -> Any:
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
