"""How a gentle, empty hand comes to an object. It would learn too late of having knocked that away."""

from typing import NamedTuple

import numpy as np

from her.arms.task.layout import Layout

_OVER, _AROUND = 0.3, 0.8  # of an object's width, from its middle to the effector
_OPEN = 0.5
_SQUARE = 0.15  # radians


class Descent(NamedTuple):
    """Where objects are lifted or handles are gripped, the hand stays above them all until it can close around one."""

    layout: Layout
    places: np.ndarray  # of the things [n, things, 3]
    lowest: np.ndarray  # the height of the hand's lowest point

    def floor(self, effector: np.ndarray, opening: np.ndarray, askew: np.ndarray) -> np.ndarray:
        """It comes down only when it is open, over an object and square to it."""
        assert self.layout.floor is not None
        table, (_, tops) = self.layout.floor, np.transpose(self.layout.grasps)
        clear, (aside, is_down) = (self.places[:, :, 2] + tops).max(1).clip(table), self._nearest(effector)
        floor = table + (clear - table) * (np.maximum(aside / _OVER, abs(askew) / _SQUARE) - 1).clip(0, 1)
        return np.where((opening < _OPEN) & ~is_down, np.maximum(floor, np.minimum(self.lowest, clear)), floor)

    def is_around(self, effector: np.ndarray) -> np.ndarray:
        aside, is_down = self._nearest(effector)
        return is_down & (aside < _AROUND)

    def is_aloft(self) -> np.ndarray:
        assert self.layout.floor is not None
        return self.lowest > self.layout.floor + min(top for _, top in self.layout.grasps)

    def _nearest(self, effector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the nearest part of the goal: how many of its widths it lies aside, and whether the hand is down at it."""
        own = [self.layout.things.index(name) for name in self.layout.parts]
        places, (widths, tops) = self.places[:, own], np.transpose(self.layout.grasps)[:, own]
        aside = np.linalg.norm(places[:, :, :2] - effector[:, None, :2], axis=2) / widths
        nearest = np.arange(len(aside)), aside.argmin(1)
        return aside[nearest], self.lowest < (places[:, :, 2] + tops / 2)[nearest]
