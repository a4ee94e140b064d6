"""Tests that pick out the episodes with most to teach: those that moved or lifted the object."""

from collections.abc import Sequence

import numpy as np

from her.replay.store import Preference

_MOVED, _LIFTED = 1.0, 0.6  # in length scales
_LIFT_STEPS = 3  # longer than a bounce


def moved(redraws: int, length_scale: float) -> Preference:
    def test(path: np.ndarray) -> bool:
        return bool(np.linalg.norm(path - path[0], axis=1).max() > _MOVED * length_scale)

    return Preference(redraws, test)


def lifted(redraws: int, length_scale: float, direction: Sequence[float]) -> Preference:
    def test(path: np.ndarray) -> bool:
        height = path @ np.array(direction, np.float32)
        return bool((height > height[0] + _LIFTED * length_scale).sum() >= _LIFT_STEPS)

    return Preference(redraws, test)
