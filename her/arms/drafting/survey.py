"""Finds a level square that an arm can work on, however it is mounted."""

import collections
import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from her.arms.drafting.parts import carried, links_of
from her.arms.model.anatomy import Anatomy, lineage
from her.arms.task.scene import DOWN, pointing_down
from her.errors import InputError

FAR_BELOW = -1000.0  # where a surveyed model has its added table
_CELLS = 21  # along each side of the grid that is searched
_RAYS = 3  # for each cell along each side, so that a bin's rim does not slip between them
_UPRIGHT = np.cos(np.radians(20))
_LEVELS = 5  # the most heights of the model's own surfaces that are tried
_DROPS = (0.15, 0.3, 0.45, 0.6, 0.75, -0.2, -0.4)  # of an added table below the base, as shares of the reach
_SEEN = np.array([1, 0, 0, 0, 0, 0], np.uint8)  # the group of the geoms that rays hit


class Square(NamedTuple):
    low: np.ndarray  # x and y
    high: np.ndarray
    surface: float  # its height
    has_surface: bool  # the model has one there, so that no table need be added
    posture: np.ndarray  # the joints' positions over it
    upright: bool  # the effector points down all over it

    @property
    def side(self) -> float:
        return float((self.high - self.low).min())


class Survey:
    def __init__(self, anatomy: Anatomy, rest: np.ndarray, hint: np.ndarray | None, slack: float) -> None:
        """The model is at the positions `rest`, and the hand may seem to be inside something by `slack`."""
        self.anatomy, self._rest, self._hint, self._slack = anatomy, rest, hint, slack
        self.model = model = copy.copy(anatomy.model)
        first = int(model.jnt_bodyid[anatomy.joints[0]])
        self._moving = np.isin(model.geom_bodyid, carried(model, [first]))
        self._in_hand = np.isin(model.geom_bodyid, carried(model, [anatomy.hand]))
        (self._table,) = np.flatnonzero(model.geom_pos[:, 2] == FAR_BELOW)
        model.geom_group[:] = self._moving | (model.geom_contype | model.geom_conaffinity == 0)
        model.geom_rgba[:, 3], model.geom_matid[:] = 1, -1  # rays pass through what cannot be seen
        model.geom_size[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)] = 0  # and past a plane's drawn edge
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # its boxes would not follow the table
        mounts = list(lineage(model, int(model.body_parentid[first])))
        base = np.isin(model.geom_bodyid, mounts) & (model.geom_rbound > 0) & (model.geom_rbound < 0.5 * anatomy.reach)
        self._bears = (links_of(model)[model.geom_bodyid] == 0) & ~base
        self._put_table(FAR_BELOW)
        self._mounts = [float(self.data.xpos[body, 2]) for body in mounts or [0, first]]
        self._found: list[Square] = []
        self._obstacles: collections.Counter[tuple[str, ...]] = collections.Counter()

    def find(self, heights: list[float], largest: float) -> Square:
        """The largest square, up to that side, over which the effector reaches these heights, pointing down if it can.

        The model's own surfaces come first, then a table that the arm stands on, and then one at any height.
        """
        found = self._found
        drops = [float(self.anatomy.base[2] - drop * self.anatomy.reach) for drop in _DROPS]
        for has_surface, levels in ((True, self._levels()), (False, self._mounts), (False, drops)):
            levels = list(dict.fromkeys(round(level, 4 if has_surface else 3) + 0.0 for level in levels))
            for level, outward in itertools.product(levels, self._directions()):
                self._put_table(FAR_BELOW if has_surface else level)
                if square := self._square(level, has_surface, outward, heights, largest):
                    found.append(square)
                    if square.upright and square.side > 0.7 * largest:
                        return square
            if own := [square for square in found if square.upright and square.side > 0.4 * largest]:
                widest = max(square.side for square in own)
                return next(square for square in own if square.side > 0.8 * widest)  # in front, if that is as good
        if found:
            return max(found, key=lambda square: square.side * (1 + square.upright) * (1 + square.has_surface))
        blocked = "".join(f", and {a} often hits {b}" for (a, b), _ in self._obstacles.most_common(1))
        joints = ", ".join(self.model.joint(joint).name for joint in self.anatomy.joints)
        raise InputError(
            f"The joints {joints} bring the effector over no free and level patch{blocked}. Name a part at the end of "
            "the arm with --effector, or take away what is in its way."
        )

    def _put_table(self, height: float) -> None:
        self.model.geom_pos[self._table, 2] = height
        self.data = mujoco.MjData(self.model)
        self.data.qpos = self._rest
        mujoco.mj_kinematics(self.model, self.data)

    def _drop(self, x: float, y: float, z: float) -> tuple[float, bool]:
        """The height of what is below this point, and whether an object could be put on it."""
        geom = np.zeros(1, np.int32)
        distance = mujoco.mj_ray(self.model, self.data, np.array([x, y, z]), DOWN[0], _SEEN, True, -1, geom)
        return (z - distance, bool(self._bears[geom[0]])) if distance >= 0 else (-np.inf, False)

    def _levels(self) -> list[float]:
        """The heights at which the model has the most level surface within reach."""
        base, reach = self.anatomy.base, self.anatomy.reach
        counts: collections.Counter[float] = collections.Counter()
        for x, y in itertools.product(np.linspace(-reach, reach, _CELLS), repeat=2):
            depth = np.sqrt(max(reach**2 - x**2 - y**2, 0))
            height = base[2] + min(depth, 0.5 * reach)
            for _ in range(8):
                height, bears = self._drop(base[0] + x, base[1] + y, height - 1e-4)
                if height < base[2] - depth:
                    break
                counts[round(height, 4) + 0.0] += bears
        return sorted((level for level, count in counts.most_common(_LEVELS) if count > 2), reverse=True)

    def _directions(self) -> Iterator[np.ndarray]:
        """Along the world's axes, beginning with the way that the arm faces."""
        anatomy = self.anatomy
        poses = np.array([self._rest[anatomy.addresses], anatomy.limits.mean(1)])
        ways = (anatomy.chain.positions(poses) - anatomy.base)[:, :2]
        way = next((way for way in ways if np.linalg.norm(way) > 0.2 * anatomy.reach), np.array([1, 0]))
        yield from sorted(np.array([[1, 0], [0, 1], [0, -1], [-1, 0]]), key=lambda axis: -axis @ way)

    def _square(
        self, level: float, has_surface: bool, outward: np.ndarray, heights: list[float], largest: float
    ) -> Square | None:
        anatomy, chain = self.anatomy, self.anatomy.chain
        step = anatomy.reach / (_CELLS - 1)
        # Far above or below the base, the arm reaches less far out.
        radius = np.sqrt(max(anatomy.reach**2 - (level - anatomy.base[2]) ** 2, 0))
        centre = anatomy.base[:2] + 0.5 * radius * outward
        steps = (np.arange(_CELLS) - _CELLS // 2) * step
        cells = np.round(centre + np.array(list(itertools.product(steps, steps))), 3)
        good = np.linalg.norm(cells - anatomy.base[:2], axis=1) < radius
        near = list(itertools.product((np.arange(_RAYS) - _RAYS // 2) * step / _RAYS, repeat=2))
        for cell in np.flatnonzero(good):
            drops = (self._drop(x, y, level + heights[-1]) for x, y in cells[cell] + near)
            good[cell] = all(bears and abs(height - level) < 1e-3 for height, bears in drops)
        if not _fits(good, 2).size:
            return None
        middle = cells[good][np.linalg.norm(cells[good] - centre, axis=1).argmin()]
        postures = pointing_down(anatomy, np.append(middle, level + np.mean(heights)), self._hint)
        ready = next((pose for pose in postures if not self._collides(pose)), postures[0])

        tool, upright = anatomy.tool_direction(), good.copy()
        if self._found and chain.linearised(ready[None])[1][0] @ tool @ DOWN[0] < _UPRIGHT:
            return None  # it would be no better than one that is known
        for height in heights:
            own = np.flatnonzero(good)
            points = np.column_stack([cells[own], np.full(len(own), level + height)])
            poses = chain.solve(np.tile(ready, (len(own), 1)), points, (tool[None], DOWN), steps=15)
            positions, axes, _ = chain.linearised(poses)
            reached = np.linalg.norm(positions - points, axis=1) < 0.01 * anatomy.reach
            good[own] = [there and not self._collides(pose) for there, pose in zip(reached, poses, strict=True)]
            upright[own] &= axes @ tool @ DOWN[0] > (_UPRIGHT if height == heights[0] else 0.5)
            if not good.any():
                return None
        for allowed, fewest in ((good & upright, 3), (good, 2)):
            for side in range(max(int(largest / step), fewest), fewest - 1, -1):
                if len(fits := _fits(allowed, side)):
                    row, column = fits[np.abs(fits + side / 2 - _CELLS // 2).sum(1).argmin()]
                    low, high = (cells[(row + more) * _CELLS + column + more] for more in (0, side))
                    return Square(low, high, level, has_surface, ready, allowed is not good)
        return None

    def _collides(self, pose: np.ndarray) -> bool:
        """Whether the arm lies inside itself, or inside anything else."""
        model, data = self.model, self.data
        data.qpos[self.anatomy.addresses] = pose
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if not data.ncon:
            return False
        pairs = data.contact.geom
        in_hand = self._in_hand[pairs]
        deep = data.contact.dist < np.where(in_hand.any(1), -self._slack, -1e-3)
        hits = model.geom_bodyid[pairs[deep & self._moving[pairs].any(1) & ~in_hand.all(1)]].tolist()
        self._obstacles.update(tuple(model.body(body).name for body in pair) for pair in hits if all(pair))
        return bool(hits)


def _fits(allowed: np.ndarray, side: int) -> np.ndarray:
    """The first row and column of each square of allowed cells that has this side."""
    return np.argwhere(sliding_window_view(allowed.reshape(_CELLS, _CELLS), (side + 1, side + 1)).all((2, 3)))
