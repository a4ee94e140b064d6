"""Measures a body's shape: its symmetry, where it can be gripped, and the room in it or on it."""

import copy
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy import ndimage

from her.arms.model.anatomy import corners
from her.arms.model.resting import outline

_WAYS = np.linspace(0, 2 * np.pi, 120, endpoint=False)
_FLAT = np.stack([np.cos(_WAYS), np.sin(_WAYS), 0 * _WAYS], 1)
_ALIKE = 0.03  # lengths that differ by less than this share count as equal
_CELLS = 150  # along the longer side of a container; a wall must be thicker than one
_SEEN = np.array([1, 0, 0, 0, 0, 0], np.uint8)
DOWN = np.array([0, 0, -1.0])


def balls(model: Any, data: Any, geoms: np.ndarray) -> np.ndarray:
    """[n, 4]: the centres in the world and the radii of balls that span the geoms' convex hull."""
    found = [np.zeros((0, 4))]
    for geom in geoms:
        points, radius = outline(model, geom)
        points = data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T
        found.append(np.column_stack([points, np.full(len(points), radius)]))
    return np.concatenate(found)


def bounds(model: Any, data: Any, geoms: np.ndarray) -> np.ndarray:
    """The corners [2, 3] of the geoms' bounding box, in the world."""
    own, boxes = balls(model, data, geoms), corners(model, data, geoms)
    low, high = (own[:, :3] - own[:, 3:]).min(0), (own[:, :3] + own[:, 3:]).max(0)
    return np.array([np.maximum(low, boxes.min(0)), np.minimum(high, boxes.max(0))])


class Room(NamedTuple):
    """The level patch in a container or on a support, in the world."""

    cells: np.ndarray  # [n, 3], on its floor
    step: float  # between them
    rim: float  # its height, which for a support is the floor's

    @property
    def middle(self) -> np.ndarray:
        """The cell that is nearest to their mean, or that mean if it lies among them."""
        mean = self.cells.mean(0)
        gaps = np.linalg.norm((self.cells - mean)[:, :2], axis=1)
        return mean[:2] if gaps.min() < self.step else self.cells[gaps.argmin(), :2]

    def radii(self, point: np.ndarray, ways: np.ndarray) -> np.ndarray:
        """From a point (x, y) to its edge, in these directions."""
        origin = self.cells[:, :2].min(0) - self.step
        numbers = np.round((self.cells[:, :2] - origin) / self.step).astype(int)
        grid = np.zeros(numbers.max(0) + 2)
        grid[*numbers.T] = 1
        lengths = self.step * np.arange(1, 3 * _CELLS + 1) / 2
        along = point[:, None, None] + np.array([np.cos(ways), np.sin(ways)])[:, :, None] * lengths
        return lengths[ndimage.map_coordinates(grid, (along - origin[:, None, None]) / self.step, order=0).argmin(1)]


class Shape:
    """Some of a model's geoms, where `data` has them."""

    def __init__(self, model: Any, data: Any, geoms: np.ndarray) -> None:
        self._model, self._data = copy.copy(model), data
        self._model.geom_group[:] = ~np.isin(np.arange(model.ngeom), geoms)
        self._model.geom_rgba[:, 3], self._model.geom_matid[:] = 1, -1  # rays pass through what cannot be seen
        self._balls = balls(model, data, geoms)
        self.low, self.high = bounds(model, data, geoms)

    def ray(self, start: np.ndarray, way: np.ndarray) -> float:
        """The distance to the shape, which is infinite for a miss."""
        distance = mujoco.mj_ray(self._model, self._data, start, way, _SEEN, True, -1, None)
        return distance if distance >= 0 else np.inf

    def symmetry(self, origin: np.ndarray) -> int:
        """How often it looks the same in a turn about the vertical through `origin`. That is 0 if it always does."""
        far = float(np.linalg.norm(self.high - self.low) + np.linalg.norm(origin - self.low))
        levels = np.linspace(self.low[2], self.high[2], 11)[1::2]
        ways = _FLAT + 0.0123 * np.cross(DOWN, _FLAT)  # so that no ray grazes a square corner
        radii = np.array(
            [[far - self.ray(np.array([*origin[:2], z]) + far * way, -way) for way in ways] for z in levels]
        ).clip(0)

        def repeats(count: int, step: int = 1) -> bool:
            others = np.roll(radii, step * len(_WAYS) // count, 1)
            return bool((np.abs(radii - others) > _ALIKE * radii.max()).mean() < 0.01)

        if repeats(24) and repeats(8) and repeats(5):
            return 0
        return next(count for count in (12, 10, 8, 6, 5, 4, 3, 2, 1) if repeats(count))

    def grips(self) -> np.ndarray:
        """[n, 3]: the directions in which it is narrowest. A round shape has none."""
        along = self._balls[:, :3] @ _FLAT[: len(_FLAT) // 2].T
        widths = (along + self._balls[:, 3:]).max(0) - (along - self._balls[:, 3:]).min(0)
        narrow = (1 + 2 * _ALIKE) * widths.min()
        least = (widths <= np.minimum(np.roll(widths, 1), np.roll(widths, -1))) & (widths < narrow)
        upright = [-DOWN] * bool(self.high[2] - self.low[2] < narrow)  # for when it has tipped over
        return np.array([*_FLAT[np.flatnonzero(least)], *upright] if widths.max() > narrow else []).reshape(-1, 3)

    def top(self) -> Room:
        """The largest level patch that is open to the sky."""
        points, step = self._heights()
        levels, counts = np.unique(points[..., 2][np.isfinite(points[..., 2])].round(3), return_counts=True)
        cells = points[_largest(np.abs(points[..., 2] - levels[counts.argmax()]) < 1.5e-3)]
        return Room(cells, step, float(cells[:, 2].max()))

    def hollow(self) -> Room | None:
        """The largest patch that has walls all round, if any. One with no floor ends at the shape's underside."""
        points, step = self._heights()
        heights = points[..., 2] = points[..., 2].clip(self.low[2])
        for level in np.linspace(self.high[2], self.low[2], 51)[1:-5]:
            walls = heights > level
            if (own := _largest(ndimage.binary_fill_holes(walls) & ~walls)).sum() > 20:
                return Room(points[own], step, float(heights[ndimage.binary_dilation(own) & walls].min()))
        return None

    def _heights(self) -> tuple[np.ndarray, float]:
        """A grid of points [x, y, 3] on the shape as seen from above, and its step."""
        step, above = float((self.high - self.low)[:2].max()) / _CELLS, self.high[2] + 0.01
        lines = [
            np.arange(low - 1.501 * step, high + 2 * step, step)
            for low, high in zip(self.low[:2], self.high[:2], strict=True)
        ]
        points = np.stack(np.meshgrid(*lines, [above], indexing="ij"), -1)[:, :, 0]
        points[..., 2] -= [[self.ray(point, DOWN) for point in row] for row in points]
        return points, step


def _largest(mask: np.ndarray) -> np.ndarray:
    labels, count = ndimage.label(mask)
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax() if count else mask
