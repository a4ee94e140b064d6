"""Finds out what the entries of a goal stand for, by comparing achieved goals with the simulation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from her.viewer.simulation import posed

_EXACT = 1e-5  # allows for float32
_NOISE = 0.1  # the share of its motion by which an achieved goal may differ from what it stands for
# The array that may hold it and its number of entries, in the order in which they are tried.
_KINDS = (("xquat", 4), ("places", 3), ("places", 2), ("yaws", 1), ("joints", 1))


class Part(NamedTuple):
    """Some entries of the goal, which equal a row of a snapshot's array plus `offset`."""

    entries: slice
    array: str
    row: int
    offset: np.ndarray
    body: int

    def read(self, shot: dict[str, np.ndarray]) -> np.ndarray:
        return shot[self.array][self.row, : len(self.offset)] + self.offset


def snapshot(data: Any) -> dict[str, np.ndarray]:
    """All that an achieved goal may be made of. The places are the bodies', the sites' and the geoms'."""
    data = posed(data)
    places = np.vstack([data.xpos, data.site_xpos, data.geom_xpos])
    yaws = np.arctan2(data.xmat[:, 3], data.xmat[:, 0])[:, None]
    return {
        "places": places,
        "xquat": data.xquat.copy(),
        "joints": data.qpos[data.model.jnt_qposadr, None],
        "yaws": yaws,
    }


def goal_parts(model: Any, achieved: np.ndarray, shots: Sequence[dict[str, np.ndarray]]) -> list[Part]:
    """`achieved` has a row for each snapshot. Entries that match nothing are in no part."""
    arrays = {name: np.array([shot[name] for shot in shots]) for name in shots[0]}
    parts: list[Part] = []
    start = 0
    while start < achieved.shape[1]:
        tries = (
            _match(model, achieved, slice(start, start + width), name, arrays[name], shifted, parts[-1:])
            for name, width in _KINDS
            for shifted in (False, True)
            if start + width <= achieved.shape[1]
        )
        part = next(filter(None, tries), None)
        parts += [part] if part else []
        start = part.entries.stop if part else start + 1
    return parts


def _match(
    model: Any, achieved: np.ndarray, entries: slice, name: str, array: np.ndarray, shifted: bool, before: list[Part]
) -> Part | None:
    """The row of the array [snapshots, rows, width] that these entries follow, with a fixed offset if `shifted`."""
    own, bodies = achieved[:, None, entries], _bodies(model, name)
    gaps = own - array[..., : own.shape[2]]
    offsets, motion = gaps.mean(0) * shifted, own.std(0)[0]
    errors = np.sqrt(((gaps - offsets) ** 2).mean(0))
    fits = (errors < _NOISE * motion.max() + _EXACT).all(1) & (model.body_weldid[bodies] > 0)
    if shifted:  # an entry that never moved would match anything, so it counts only where it needs no offset
        telling = (motion > _EXACT) | ((np.abs(offsets) < _EXACT) & (np.abs(own[0]) > _EXACT))
        fits &= (telling.sum(1) >= min(len(motion), 2)) & (name != "xquat")
    if name != "places" and before and (same := fits & (bodies == before[0].body)).any():
        fits = same  # an orientation follows its own position
    # Many angles may stand at 0, so one that never moved must be the only match.
    if not fits.any() or (fits.sum() > 1 and name != "places" and motion.max() <= _EXACT):
        return None
    row = int(np.where(fits, np.round((errors + 0.01 * np.abs(offsets)).sum(1) / _EXACT), np.inf).argmin())
    return Part(entries, name, row, offsets[row], int(bodies[row]))


def _bodies(model: Any, name: str) -> np.ndarray:
    """The body of each row of a snapshot's array, or the world for a row that no goal is made of."""
    every = np.arange(model.nbody)
    if name == "places":
        return np.concatenate([every, model.site_bodyid, model.geom_bodyid])
    if name == "joints":
        return model.jnt_bodyid * (model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE))
    is_link = (model.body_parentid > 0) | np.isin(every, model.body_parentid)
    return every * ~is_link if name == "yaws" else every
