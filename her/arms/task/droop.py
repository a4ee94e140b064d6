"""How far a hand hangs below its target. Soft servos give way by more than the room that is left above the table."""

import numpy as np

from her.arms.task.layout import Layout

_LAG, _MEMORY = 0.2, 1.0  # half-lives in seconds: of an earlier, lower target, and of a droop that was seen
_MOST = 0.02  # metres; a hand that is lower still is held down by something


class Droop:
    """Each array has one entry for each robot."""

    def __init__(self, layout: Layout, width: int) -> None:
        self._period, self._expected = layout.period, min(layout.droop, _MOST)
        self._recent, self._droop = np.zeros((2, width))

    def begin(self, rows: np.ndarray, heights: np.ndarray) -> None:
        """A hand that comes down at once is late by as much as it sags, so the model's droop stands in at first."""
        self._recent[rows], self._droop[rows] = heights, self._expected

    def update(self, rows: np.ndarray, target: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """A hand that rises is below its target only because it is late, so it is compared with the recent lowest."""
        lag, memory = 0.5 ** (self._period / np.array([_LAG, _MEMORY]))
        self._recent[rows] = recent = target - lag * (target - self._recent[rows]).clip(0)
        self._droop[rows] = np.maximum(memory * self._droop[rows], (recent - measured).clip(0, _MOST))
        return self._droop[rows]
