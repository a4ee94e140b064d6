"""Cuts a mesh into convex pieces, since MuJoCo would fill its hollows in.

The cuts are planes across the mesh's own axes. They are exact for a part with square corners, the same on every
machine, and quick enough to make whenever a task opens.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, QhullError

_MOST_PIECES = 48
_DEEPEST = 0.02  # of the mesh's size: a shallower hollow may be filled in
_MARGIN = 1e-5  # of that size, for rounding
_CUTS = 7  # that are tried along each axis
_SAMPLED = 500  # triangles, under which a hollow is looked for
_BALANCE = 0.1  # halving a ring gains no volume at first, so even cuts are preferred


class _Piece(NamedTuple):
    hollow: float  # the depth of its deepest
    volume: float  # of its hull
    corners: np.ndarray
    triangles: np.ndarray  # [n, 3, 3]
    cell: np.ndarray  # two corners of the box that the cuts have left it in


def convex_pieces(triangles: np.ndarray) -> list[np.ndarray]:
    """The corners of each. The triangles [n, 3, 3] run anticlockwise, as seen from outside."""
    size = np.ptp(triangles, axis=(0, 1)).max()
    pieces = list(
        filter(None, [_piece(triangles, np.array([triangles.min((0, 1)) - size, triangles.max((0, 1)) + size]))])
    )
    while 0 < len(pieces) < _MOST_PIECES:
        pieces.sort(key=lambda piece: piece.hollow)
        if (worst := pieces[-1]).hollow < _DEEPEST * size:
            break
        options = []
        for axis in range(3):
            levels = np.unique((worst.triangles[:, :, axis] / size).round(6)) * size
            cuts = levels[1:-1] if 2 < len(levels) <= _CUTS + 2 else np.linspace(levels[0], levels[-1], _CUTS + 2)[1:-1]
            for cut in cuts:
                cells = np.array([worst.cell] * 2)
                cells[0, 1, axis] = cells[1, 0, axis] = cut
                first, second = map(_piece, _halves(worst.triangles, axis, cut, _MARGIN * size), cells)
                if first and second:
                    cost = first.volume + second.volume + _BALANCE * max(first.volume, second.volume)
                    options.append((round(cost / worst.volume, 6), [first, second]))
        pieces[-1:] = min(options, key=lambda option: option[0])[1] if options else [worst._replace(hollow=0)]
    # Where three cuts meet inside the solid, a piece has a corner that lies on no triangle.
    inward = _MARGIN * size * np.array([[10], [-10]])  # off any triangle that a cut lies in
    boxes = (zip(*(itertools.product(*own.T) for own in (one.cell, one.cell + inward)), strict=True) for one in pieces)
    inner = ([corner for corner, within in box if _encloses(triangles, within)] for box in boxes)
    return [np.vstack([piece.corners, *more]) for piece, more in zip(pieces, inner, strict=True)]


def _encloses(triangles: np.ndarray, point: Any) -> bool:
    """By the solid angle that the triangles fill, as seen from the point."""
    ways = triangles - point
    a, b, c = np.moveaxis(ways / np.linalg.norm(ways, axis=2, keepdims=True).clip(1e-12), 1, 0)
    return bool(np.arctan2((a * np.cross(b, c)).sum(1), 1 + (a * b + b * c + c * a).sum(1)).sum() > np.pi)


def _piece(triangles: np.ndarray, cell: np.ndarray) -> _Piece | None:
    """None if they span no volume."""
    try:
        hull = ConvexHull(triangles.reshape(-1, 3))
    except (QhullError, ValueError):
        return None
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    own = np.flatnonzero(areas > 1e-6 * areas.max())[:: 1 + len(areas) // _SAMPLED]
    # How far the hull lies from each triangle, along its normal.
    depths = -(triangles[own].mean(1) @ hull.equations[:, :3].T + hull.equations[:, 3])
    rates = normals[own] / areas[own, None] @ hull.equations[:, :3].T
    hollow = np.where(rates > 1e-3, depths / rates.clip(1e-3), np.inf).min(1).max(initial=0)
    return _Piece(float(hollow), hull.volume, hull.points[hull.vertices], triangles, cell)


def _halves(triangles: np.ndarray, axis: int, cut: float, margin: float) -> list[np.ndarray]:
    """The triangles below a plane and those above it. Those that cross it are split."""
    heights = triangles[:, :, axis] - cut
    below, above = (heights < -margin).any(1), (heights > margin).any(1)
    facing = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])[:, axis]
    level = ~(below | above)  # a triangle in the plane belongs to the side that is solid
    below, above = below | (level & (facing > 0)), above | (level & (facing < 0))
    crossing, over = triangles[below & above], heights[below & above] > margin
    lone_over = over.sum(1) == 1
    order = ((over == lone_over[:, None]).argmax(1)[:, None] + np.arange(3)) % 3  # from the corner that is alone
    lone, second, third = np.moveaxis(np.take_along_axis(crossing, order[:, :, None], 1), 1, 0)
    near, far = (lone + (cut - lone[:, [axis]]) / (end - lone)[:, [axis]] * (end - lone) for end in (second, third))
    tip, *rest = (np.stack(own, 1) for own in ((lone, near, far), (near, second, third), (near, third, far)))
    return [
        np.concatenate([triangles[whole], tip[tips], *(own[~tips] for own in rest)])
        for whole, tips in ((below & ~above, ~lone_over), (above & ~below, lone_over))
    ]
