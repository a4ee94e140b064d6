"""A map of all the goals achieved so far, in bounded memory, for the aids that explore and plan by it."""

import itertools
from collections.abc import Sequence

import numpy as np

from her.agents.hindsight.aid import Aid, Setup
from her.calibrate.motion import flat
from her.envs.rollout import Episode
from her.goals.nearest import nearest, squared_distances

MOST_LANDMARKS = 512
_WIDENING = 1.2  # of the spacing, whenever there are too many


class Landmarks(Aid):
    """Every achieved goal lies within about `spacing` of a landmark. A goal's parts share one map."""

    SAVED = ("points", "spacing", "visits", "moves")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.points = np.zeros((0, setup.goal.part_size), np.float32)
        self.spacing = setup.settings.length_scale
        self.visits = np.zeros(0)  # the episodes that passed each landmark, or set out for it
        self.moves = np.zeros((0, 0), bool)  # [from, to]: whether a step has led from one landmark to the other
        self.chosen: list[int] = []  # the landmarks that this rank's episodes set out for, in this cycle

    def observe(self, episodes: Sequence[Episode]) -> dict[str, float]:
        places = (self.setup.goal.split(flat(one, "achieved_goal").astype(np.float32)) for one in episodes)
        own = [path for parts in places for path in parts.swapaxes(0, 1)]
        all_paths, chosen = zip(*self.setup.world.allgather((own, self.chosen)), strict=True)
        # A landmark that cannot be reached again would otherwise stay the least visited for ever.
        np.add.at(self.visits, list(itertools.chain(*chosen)), 1)
        self.chosen = []
        paths = list(itertools.chain(*all_paths))
        for path in paths:
            self._cover(path)
        for path in paths:
            passed = nearest(self.points, path)
            self.visits[np.unique(passed)] += 1
            self.moves[passed[:-1], passed[1:]] = True
        return {"landmarks": len(self.points)}

    def _cover(self, path: np.ndarray) -> None:
        old = self.points
        self.points = covering(old, path, self.spacing)
        numbers = np.arange(len(old))  # each former landmark's new one; several may become one
        while len(self.points) > MOST_LANDMARKS:
            self.spacing *= _WIDENING
            self.points = covering(old[:0], self.points, self.spacing)
            numbers = nearest(self.points, old)
        if not np.array_equal(old, self.points):
            starts, ends = self.moves.nonzero()
            self.visits = np.bincount(numbers, self.visits, len(self.points)).astype(np.float64)
            self.moves = np.zeros((len(self.points),) * 2, bool)
            self.moves[numbers[starts], numbers[ends]] = True


def covering(landmarks: np.ndarray, points: np.ndarray, spacing: float) -> np.ndarray:
    """The landmarks, and after them each point that is further than `spacing` from all before it."""
    if len(landmarks):
        points = points[squared_distances(landmarks, points).min(1) > spacing**2]
    added = []
    while len(points):
        added.append(points[:1])
        points = points[np.linalg.norm(points - points[0], axis=1) > spacing]
    return np.concatenate([landmarks, *added])
