"""Tells a striking episode's stroke from the steps in which the object coasts out of the effector's reach."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Strokes(NamedTuple):
    effector: Sequence[int]  # the observation's column for each of the goal's first axes
    coast_distance: float
    rest_tolerance: float

    def mark(self, observations: np.ndarray, achieved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of the T steps between these T + 1 moments: whether it is part of the stroke, and how many
        steps of coasting come straight after it.
        """
        offsets = achieved[:-1, : len(self.effector)] - observations[:-1, self.effector]
        near = np.linalg.norm(offsets, axis=1) <= self.coast_distance
        moving = np.linalg.norm(np.diff(achieved, axis=0), axis=1) > self.rest_tolerance
        time = np.arange(len(near))
        # The approach belongs to the stroke, since it decides where the object is hit.
        in_stroke = time <= time[near & moving].max(initial=-1)
        stops = np.append(time[near | ~moving], len(time))
        return in_stroke, stops[stops.searchsorted(time + 1)] - (time + 1)
