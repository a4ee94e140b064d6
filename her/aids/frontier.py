"""Exploration that moves outward: an episode heads for the edge of what has been achieved.

It does so while its real goal lies beyond that edge, and whenever it has stopped getting anywhere.
After Pitis et al. (2020), "Maximum entropy gain exploration for long horizon multi-goal reinforcement learning".
"""

from collections.abc import Generator, Sequence

import numpy as np

from her.agents.hindsight.aid import Setup
from her.agents.hindsight.explorers import Moment
from her.aids.landmarks import Landmarks
from her.envs.rollout import Episode
from her.policies.planners import nearest, squared_distances
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import Replay

# Is sent each achieved goal of an episode, and answers with the goal to head for.
Tour = Generator[np.ndarray, np.ndarray, np.ndarray]

_HOP = 2.5  # spacings
_DIRECTIONS = 4  # that are drawn for each hop
_LAST_TRY = 3  # in look-aheads
_STRANDED_COST = 1.0  # of a step, beside the 1 that a miss costs
_IDLE_HOPS = 3  # in a row that find nothing new, before another landmark is chosen


class Frontier(Landmarks):
    SAVED = (*Landmarks.SAVED, "visits")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.visits = np.zeros(0)  # the episodes that passed each landmark, or set out for it
        self._patience = setup.settings.look_ahead(setup.task.horizon)
        self._chosen: list[int] = []  # landmarks, in this cycle and on this rank
        self._tours: list[Tour] = []  # of the running episodes

    def observe(self, episodes: Sequence[Episode]) -> None:
        # A landmark that cannot be reached again would otherwise stay the least visited for ever.
        for chosen in self.setup.world.allgather(self._chosen):
            np.add.at(self.visits, chosen, 1)
        self._chosen = []
        for path in self.cover(episodes):
            self.visits[np.unique(nearest(self.points, path))] += 1

    def renumber(self, numbers: np.ndarray) -> None:
        self.visits = np.bincount(numbers, self.visits, len(self.points)).astype(np.float64)

    def aim(self, moment: Moment, rng: np.random.Generator) -> np.ndarray | None:
        if not len(self.points):
            return None
        places, goals = moment.flat("achieved_goal"), moment.flat("desired_goal").copy()
        if moment.time == 0:
            self._tours = [self._tour(goal, rng) for goal in goals]
            for tour in self._tours:
                next(tour)
        return np.array([self._tours[row].send(place) for row, place in zip(moment.episodes, places, strict=True)])

    def gives_up(self, moment: Moment) -> np.ndarray:
        """A robot that gets nowhere, whichever way it tries, may have fallen. Its further steps would teach nothing."""
        places, rows = moment.flat("achieved_goal"), moment.episodes
        if moment.time == 0:
            self._anchors, self._since = places.copy(), np.zeros(len(rows))
        moved = np.linalg.norm(places - self._anchors[rows], axis=1) > _HOP * self.spacing
        self._anchors[rows[moved]], self._since[rows[moved]] = places[moved], moment.time
        return moment.time - self._since[rows] > _LAST_TRY * self._patience

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """A fall costs more than the short discount can see, so the steps that follow one are fined."""
        stranded = Replay(samples.store).derived(self._stranded, samples.draw.step)
        samples.bonus = samples.bonus - _STRANDED_COST * samples.store.to_device(stranded[:, 0])

    def _stranded(self, observations: np.ndarray, achieved: np.ndarray) -> np.ndarray:
        """[T, 1]: 1 in the standstill with which an episode was given up."""
        away = np.linalg.norm(achieved[:-1] - achieved[-1], axis=1) > _HOP * self.setup.settings.length_scale
        still = ~np.logical_or.accumulate(away[::-1])[::-1]
        return (still & (still.sum() > 2 * self._patience)).astype(np.float32)[:, None]

    def _tour(self, real: np.ndarray, rng: np.random.Generator) -> Tour:
        place = yield real
        if self._novelty(real[None], []) < self.spacing:
            place = yield from self._head_for(real, place, within=0)
        tried: list[np.ndarray] = []  # places and goals of this episode, which the landmarks do not cover yet
        while True:
            visits = self.visits + np.bincount(np.array(self._chosen, int), minlength=len(self.points))
            weights = (1 + visits) ** -3.0 / (self.spacing + np.linalg.norm(self.points - place, axis=1))
            self._chosen.append(int(rng.choice(len(weights), p=weights / weights.sum())))
            place = yield from self._head_for(self.points[self._chosen[-1]], place, self.spacing)
            idle = 0
            while idle < _IDLE_HOPS:
                directions = rng.standard_normal((_DIRECTIONS, len(place)))
                goals = place + directions * _HOP * self.spacing / np.linalg.norm(directions, axis=1, keepdims=True)
                goal = goals[self._novelty(goals, tried).argmax()]
                place = yield from self._head_for(goal, place, self.spacing)
                idle = 0 if self._novelty(place[None], tried) > self.spacing else idle + 1
                tried += [goal, place]

    def _head_for(self, goal: np.ndarray, place: np.ndarray, within: float) -> Tour:
        """Until the goal is that near, or the episode has stayed in one place for too long."""
        anchor, waited = place, 0
        while True:
            place = yield goal
            anchor, waited = (place, 0) if np.linalg.norm(place - anchor) > self.spacing else (anchor, waited + 1)
            if waited > self._patience or np.linalg.norm(place - goal) < within:
                return place

    def _novelty(self, points: np.ndarray, tried: list[np.ndarray]) -> np.ndarray:
        return np.sqrt(squared_distances(np.vstack([self.points, *tried]), points).min(1).clip(0))
