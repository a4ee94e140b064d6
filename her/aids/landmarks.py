"""Points that cover all the goals achieved so far, about evenly and in bounded memory."""

import itertools
from collections.abc import Sequence

import numpy as np

from her.agents.hindsight.aid import Aid, Setup
from her.calibrate.motion import flat
from her.envs.rollout import Episode
from her.policies.planners import nearest, squared_distances

MOST_LANDMARKS = 512
_WIDENING = 1.2  # of the spacing, whenever there are too many


class Landmarks(Aid):
    """The base of the aids that keep a map. Every achieved goal lies within about `spacing` of a landmark."""

    SAVED: tuple[str, ...] = ("points", "spacing")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.points = np.zeros((0, setup.columns.achieved.stop - setup.columns.achieved.start), np.float32)
        self.spacing = setup.settings.length_scale

    def cover(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """Adds landmarks for all ranks' new episodes, and returns their achieved goals."""
        own = [flat(episode, "achieved_goal").astype(np.float32) for episode in episodes]
        paths = list(itertools.chain(*self.setup.world.allgather(own)))
        for path in paths:
            old = self.points
            self.points = covering(old, path, self.spacing)
            renumbered = np.arange(len(old))
            while len(self.points) > MOST_LANDMARKS:
                self.spacing *= _WIDENING
                self.points = covering(old[:0], self.points, self.spacing)
                renumbered = nearest(self.points, old)
            if not np.array_equal(old, self.points):
                self.renumber(renumbered)
        return paths

    def renumber(self, numbers: np.ndarray) -> None:
        """Is told each former landmark's new number. Several may have become one, and there may be more."""
        raise NotImplementedError


def covering(landmarks: np.ndarray, points: np.ndarray, spacing: float) -> np.ndarray:
    """The landmarks, and after them each point that is further than `spacing` from all before it."""
    if len(landmarks):
        points = points[squared_distances(landmarks, points).min(1) > spacing**2]
    added = []
    while len(points):
        added.append(points[:1])
        points = points[np.linalg.norm(points - points[0], axis=1) > spacing]
    return np.concatenate([landmarks, *added])
