"""A task file's goals as vectors, and when they are met.

Each part of a goal is a position. Where something must be let go, each part has one more entry: how far the hand has
drawn back from it, which is 0 while it is held. Hindsight thus tells carrying from placing. A yaw comes last.
"""

from typing import Any

import numpy as np

from her.arms.task.layout import Layout
from her.goals.rotations import matrices

_IN_HAND = 0.6  # of its size: an object that is this near to the effector may be held
_DRAWN_BACK = 2.5  # tolerances; the entry rises no further


def yaws(quats: np.ndarray) -> np.ndarray:
    """The turns about the vertical, from -π to π, of quaternions [..., 4]."""
    return wrapped(2 * np.arctan2(quats[..., 3], quats[..., 0]))


def wrapped(angles: Any, period: float = 2 * np.pi) -> Any:
    return (angles + period / 2) % period - period / 2


def turned(vectors: Any, angles: Any) -> np.ndarray:
    """Vectors [..., 3], about the vertical."""
    x, y, z = np.moveaxis(np.asarray(vectors), -1, 0)
    cosine, sine = np.cos(angles), np.sin(angles)
    return np.stack(np.broadcast_arrays(cosine * x - sine * y, sine * x + cosine * y, z), -1)


class Goals:
    """Poses are [n, things, 7], and goals are [n, size]."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.parts, self._things = layout.parts, layout.things
        self.lets_go = bool(layout.seats)
        self.width = 3 + self.lets_go + bool(layout.symmetry)  # of a part
        self.size = self.width * len(self.parts)
        self.tolerance = layout.tolerance or 1e-9
        self.drawn_back = _DRAWN_BACK * self.tolerance
        self._own = [self._things.index(name) for name in self.parts if self._things]
        self._seats = [(self.parts.index(name), name, seat) for name, seat in layout.seats.items()]

    def split(self, goals: Any) -> Any:
        return goals.reshape(*goals.shape[:-1], len(self.parts), self.width)

    def achieved(self, poses: np.ndarray, effector: np.ndarray) -> np.ndarray:
        if not self._own:
            return effector.copy()
        poses = poses[:, self._own]
        entries = [poses[:, :, :3]]
        if self.lets_go:
            gaps = np.linalg.norm(entries[0] - effector[:, None], axis=2, keepdims=True)
            entries.append((gaps - _IN_HAND * np.array(self.layout.sizes)[self._own, None]).clip(0, self.drawn_back))
        if self.layout.symmetry:
            entries.append(yaws(poses[:, :, None, 3:]))
        return np.concatenate(entries, 2).reshape(len(poses), -1)

    def settled(self, achieved: np.ndarray, poses: np.ndarray) -> np.ndarray:
        """The achieved goals, with an object that is to be seated judged by its underside, so that it may tip over."""
        achieved = achieved.copy()
        for part, name, _ in self._seats:
            hull, ups = np.array(self.layout.hulls[name]), matrices(poses[:, self._own[part], 3:])[:, 2]
            below = (ups @ hull[:, :3].T - hull[:, 3]).min(1)
            self.split(achieved)[:, part, 2] += below - (hull[:, 2] - hull[:, 3]).min()
        return achieved

    def desired(self, given: dict[str, np.ndarray], poses: np.ndarray) -> np.ndarray:
        """One goal, from the places (x, y, z, yaw) of the parts that go in or on nothing, and from poses [things, 7].

        A part that does has only its yaw read.
        """
        layout = self.layout

        def place(name: str) -> np.ndarray:
            if name not in self.parts:
                return poses[self._things.index(name), :3]
            if seat := layout.seats.get(name):
                if not seat.carrier:
                    return np.array(seat.point)
                own = seat.carrier in layout.handles and seat.carrier in given
                yaw = given[seat.carrier][3] if own else yaws(poses[self._things.index(seat.carrier), 3:])
                return place(seat.carrier) + turned(seat.point, yaw)
            if name in given:
                return given[name][:3]
            base, height = layout.bases[name]
            return place(base) + np.array([0, 0, height])

        rest = [self.drawn_back] * self.lets_go
        turn = [wrapped(given[self.parts[0]][3])] if layout.symmetry else []
        return np.concatenate([[*place(name), *rest, *turn] for name in self.parts])

    def followed(self, goals: np.ndarray, poses: np.ndarray) -> np.ndarray:
        """A seat's goal moves with a carrier that has no goal of its own, and so does all that is stacked on it."""
        goals = goals.copy()
        for _ in self._seats:
            for part, _, seat in self._seats:
                if seat.carrier and not (seat.carrier in self.parts and seat.carrier in self.layout.handles):
                    pose = poses[:, self._things.index(seat.carrier)]
                    own = self.split(goals)[:, self.parts.index(seat.carrier)] if seat.carrier in self.parts else pose
                    self.split(goals)[:, part, :3] = own[:, :3] + turned(seat.point, yaws(pose[:, 3:]))
        return goals

    def seat_yaws(self, poses: np.ndarray) -> np.ndarray:
        """[n, parts]: how far each part's seat is turned."""
        turns = np.zeros((len(poses), len(self.parts)))
        for part, _, seat in self._seats:
            if seat.carrier:
                turns[:, part] = yaws(poses[:, self._things.index(seat.carrier), 3:])
        return turns

    def margins(self, achieved: np.ndarray, goals: np.ndarray, seat_yaws: Any = 0) -> np.ndarray:
        """[...]: 1 at the goal itself, and 0 at the edge of what counts. Letting go is no part of it."""
        offsets = self.split(achieved - goals)
        shares = np.linalg.norm(offsets[..., :3], axis=-1) / self.tolerance
        for part, _, seat in self._seats:
            x, y, z = np.moveaxis(offsets[..., part, :3], -1, 0)
            way = np.arctan2(y, x) - np.broadcast_to(seat_yaws, shares.shape)[..., part]
            ways = np.linspace(0, 2 * np.pi, len(seat.radii), endpoint=False)
            aside = np.hypot(x, y) / np.interp(way, ways, seat.radii, period=2 * np.pi)
            seated = np.maximum.reduce([aside, z / seat.headroom, -z / min(seat.headroom, self.tolerance)])
            shares[..., part] = np.where(self.is_let_go(goals)[..., part], seated, shares[..., part])
        if symmetry := self.layout.symmetry:
            turns = np.abs(wrapped(offsets[..., -1], 2 * np.pi / symmetry))
            shares = np.maximum(shares, turns / self.layout.angle_tolerance)
        return 1 - shares.max(-1)

    def is_let_go(self, goals: np.ndarray) -> np.ndarray:
        """[..., parts]."""
        return self.split(goals)[..., 3] > self.tolerance

    def met(self, achieved: np.ndarray, goals: np.ndarray, seat_yaws: Any = 0, holding: Any = None) -> np.ndarray:
        """`holding` says that what is to be let go is touched or moving. Without it, the hand's gap tells."""
        met = self.margins(achieved, goals, seat_yaws) > 0
        if not self.lets_go:
            return met if holding is None else met & np.logical_not(holding)
        held = ~self.is_let_go(achieved) if holding is None else np.asarray(holding, bool)[..., None]
        return met & ~(held & self.is_let_go(goals)).any(-1)

    def near(self, xp: Any, achieved: Any, goals: Any) -> Any:
        """For hindsight, in numpy or torch: whether all is within the tolerances, however large a seat is."""
        offsets, layout = self.split(achieved - goals), self.layout
        lengths = offsets[..., : 3 + self.lets_go]
        near = xp.sqrt((lengths * lengths).sum(-1)) < self.tolerance
        if layout.symmetry:
            near = near & (abs(wrapped(offsets[..., -1], 2 * np.pi / layout.symmetry)) < layout.angle_tolerance)
        return near.all(-1)
