"""Where the objects are now, from readings that are late, lost or wrong."""

import numpy as np

from her.arms.task.layout import Layout

_LONGEST_LAG = 0.3  # seconds
_PATIENCE = 0.5  # seconds for which a lost object is taken to lie where it was
_IN_HAND = 0.9  # of an object's size
_HELD_GAIN = 0.3  # the share of a reading's surprise that moves a held object
_PUSH_LAG = 0.15  # seconds of the hand's way that a reading may not show yet
_JUMP_STEPS = 2.5  # of the effector; an object that seems to move further in a period must be seen there again


class Tracks:
    """An object in the fingers moves with the hand, whose joints are current. Readings then only correct its offset.

    The arrays are [robots, things, ...].
    """

    def __init__(self, layout: Layout, width: int) -> None:
        count = len(layout.things)
        self._layout = layout
        self._never_held = np.where(np.isin(layout.things, layout.scenery), np.inf, 0)
        self.poses = np.zeros((width, count, 7))
        self._read = np.zeros((width, count, 3))  # the latest positions that the tracker gave
        self._missing = np.zeros((width, count))  # seconds since a reading was believed, or the object was held
        # How far the hand has carried it in the last 0, 1, 2, ... periods.
        self._carried = np.zeros((width, count, 1 + int(np.ceil(_LONGEST_LAG / layout.period)), 3))
        self._pushes = layout.gentle and not (layout.gripper or layout.symmetry or layout.handles) and count > 0
        self._moves = np.zeros((width, int(np.ceil(_PUSH_LAG / layout.period - 1e-9)), 3))  # the hand's, newest first

    def begin(self, rows: np.ndarray, poses: np.ndarray) -> None:
        self.poses[rows], self._read[rows] = poses, poses[:, :, :3]
        self._missing[rows] = self._carried[rows] = self._moves[rows] = 0

    def lost(self, rows: np.ndarray) -> np.ndarray:
        return (self._missing[rows] > _PATIENCE).any(1)

    def update(self, rows: np.ndarray, read: np.ndarray, hand: np.ndarray, move: np.ndarray, grips: np.ndarray) -> None:
        """A lost object's pose is NaN. The effector was at `hand`, and has since made the `move`."""
        layout, poses = self._layout, self.poses[rows]
        believed = ~np.isnan(read[:, :, 0])
        held = np.zeros_like(believed)
        if layout.gentle and layout.things:
            gaps = np.linalg.norm(poses[:, :, :3] - hand[:, None], axis=2) / layout.sizes + self._never_held
            held = grips[:, None] & (gaps < _IN_HAND) & (gaps == gaps.min(1, keepdims=True))
            shifts, carried = held[:, :, None] * move[:, None], self._carried[rows]
            carried[:, :, 1:] = carried[:, :, :-1] + shifts[:, :, None]
            poses[:, :, :3] += shifts
            # A reading of unknown age is compared with the recent place that explains it best.
            places = np.where(believed[:, :, None], read[:, :, :3], self._read[rows])
            surprises = (places - poses[:, :, :3])[:, :, None] + carried
            ages = np.square(surprises).sum(3).argmin(2)
            surprise = np.take_along_axis(surprises, ages[:, :, None, None], 2)[:, :, 0]
            jump = _JUMP_STEPS * layout.speed * layout.period
            again = np.linalg.norm(places - self._read[rows], axis=2) < jump
            believed &= (np.linalg.norm(surprise, axis=2) < jump) | (again & ~held)
            self._read[rows], self._carried[rows] = places, carried
            read = np.concatenate(
                [poses[:, :, :3] + np.where(held, _HELD_GAIN, 1)[:, :, None] * surprise, read[:, :, 3:]], 2
            )
        self.poses[rows] = np.where(believed[:, :, None], read, poses)
        if self._pushes:
            self._moves[rows] = np.concatenate([move[:, None], self._moves[rows, :-1]], 1)
            self.poses[rows, :, :2] = self._pushed(self.poses[rows, :, :3], hand + move, self._moves[rows])
        self._missing[rows] = (self._missing[rows] + layout.period) * ~(believed | held)

    def _pushed(self, places: np.ndarray, hand: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """[n, things, 2]. The hand cannot have passed through an object, so one in its recent way lies ahead of it."""
        sizes, flat = np.array(self._layout.sizes), places[:, :, :2].copy()
        for age in reversed(range(moves.shape[1])):
            then, step = (hand - moves[:, :age].sum(1))[:, None], moves[:, age, None, :2]
            length = np.linalg.norm(step, axis=2)
            way, offsets = step / length[:, :, None].clip(1e-9), flat - then[:, :, :2]
            ahead, room = (offsets * way).sum(2), (sizes / 2 + self._layout.tip[0]) ** 2 - np.square(offsets).sum(2)
            hit = (room > 0) & (ahead > -length) & (then[:, :, 2] - places[:, :, 2] < sizes / 2)
            flat += way * (hit * np.minimum(np.sqrt((room + ahead**2).clip(0)) - ahead, length))[:, :, None]
        return flat
