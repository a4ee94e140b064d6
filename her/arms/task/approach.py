"""How a gentle, empty hand comes to an object. It would learn too late of having knocked that away."""

from typing import NamedTuple

import numpy as np

from her.arms.task.layout import Layout

_OVER, _AROUND = 0.3, 0.8  # of an object's width, from its middle to the effector
_OPEN = 0.5
_SQUARE = 0.15  # radians


class Descent(NamedTuple):
    """Where objects are lifted, the hand stays above them all until it can close around one."""

    layout: Layout
    places: np.ndarray  # of the things [n, things, 3]
    lowest: np.ndarray  # the height of the hand's lowest point

    def floor(self, effector: np.ndarray, opening: np.ndarray, askew: np.ndarray) -> np.ndarray:
        """It comes down only when it is open, over an object and square to it."""
        assert self.layout.floor is not None
        table, clear = self.layout.floor, self._clear().clip(self.layout.floor)
        floor = table + (clear - table) * (np.maximum(self._aside(effector) / _OVER, abs(askew) / _SQUARE) - 1).clip(
            0, 1
        )
        return np.where((opening < _OPEN) & ~self._is_down(), np.maximum(floor, np.minimum(self.lowest, clear)), floor)

    def is_around(self, effector: np.ndarray) -> np.ndarray:
        return self._is_down() & (self._aside(effector) < _AROUND)

    def is_aloft(self) -> np.ndarray:
        assert self.layout.floor is not None
        return self.lowest > self.layout.floor + min(top for _, top in self.layout.grasps)

    def _clear(self) -> np.ndarray:
        tops = [top for _, top in self.layout.grasps]
        return (self.places[:, : len(tops), 2] + tops).max(1)

    def _is_down(self) -> np.ndarray:
        return self.lowest < self._clear() - min(top for _, top in self.layout.grasps) / 2

    def _aside(self, effector: np.ndarray) -> np.ndarray:
        layout = self.layout
        widths = np.array([*(width for width, _ in layout.grasps), *layout.sizes[len(layout.grasps) :]])
        own = [layout.things.index(name) for name in layout.parts]
        return (np.linalg.norm(self.places[:, own, :2] - effector[:, None, :2], axis=2) / widths[own]).min(1)
