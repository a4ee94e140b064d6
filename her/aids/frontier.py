"""Exploration that moves outward: an episode heads for the edge of what has been achieved.

It does so while its real goal lies beyond that edge, and whenever it has stopped getting anywhere.
After Pitis et al. (2020), "Maximum entropy gain exploration for long horizon multi-goal reinforcement learning".
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.needs import OF_PLANNERS
from her.agents.hindsight.settings import HindsightSettings
from her.aids.landmarks import Landmarks
from her.arrays import lengths
from her.calibrate.probe import Measurements
from her.goals.nearest import squared_distances
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import Replay
from her.settings.fields import setting

# Is sent each achieved goal of an episode, and answers with the goal to head for.
Tour = Generator[np.ndarray, np.ndarray, np.ndarray]

_HOP = 2.5  # spacings
_DIRECTIONS = 4  # that are drawn for each hop
_LAST_TRY = 3  # in look-aheads
_STRANDED_COST = 1.0  # of a step, beside the 1 that a miss costs
_IDLE_HOPS = 3  # in a row that find nothing new, before another landmark is chosen


class Frontier(Aid):
    SWITCH = "frontier"
    USES = (Landmarks,)

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        frontier: bool = setting(
            False, "far goals: explore at the edge of what has been achieved", measured=True, needs=OF_PLANNERS
        )

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"frontier": found.has_far_goals}

    @classmethod
    def summary(cls, settings: Settings) -> str:
        return "frontier goals"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.map = setup.find(Landmarks)
        self._patience = setup.settings.look_ahead(setup.task.horizon)
        self._tours: list[Tour] = []  # of the running episodes

    def aim(self, moment: Moment, rng: np.random.Generator) -> np.ndarray | None:
        if not len(self.map.points):
            return None
        whole = moment.flat("achieved_goal"), moment.flat("desired_goal").copy()
        places, goals = self.setup.goal.attended(*whole)
        if moment.time == 0:
            self._tours = [self._tour(goal, rng) for goal in goals]
            for tour in self._tours:
                next(tour)
        goals = [self._tours[row].send(place) for row, place in zip(moment.episodes, places, strict=True)]
        return self.setup.goal.with_attended(*whole, np.array(goals))

    def gives_up(self, moment: Moment) -> np.ndarray:
        """A robot that gets nowhere, whichever way it tries, may have fallen. Its further steps would teach nothing."""
        places, rows = moment.flat("achieved_goal"), moment.episodes
        if moment.time == 0:
            self._anchors, self._since = places.copy(), np.zeros(len(rows))
        moved = lengths(places - self._anchors[rows]) > _HOP * self.map.spacing
        self._anchors[rows[moved]], self._since[rows[moved]] = places[moved], moment.time
        return moment.time - self._since[rows] > _LAST_TRY * self._patience

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """A fall costs more than the short discount can see, so the steps that follow one are fined."""
        stranded = Replay(samples.store).derived(self._stranded, samples.draw.step)
        samples.bonus = samples.bonus - _STRANDED_COST * samples.store.to_device(stranded[:, 0])

    def _stranded(self, observations: np.ndarray, achieved: np.ndarray) -> np.ndarray:
        """[T, 1]: 1 in the standstill with which an episode was given up."""
        away = lengths(achieved[:-1] - achieved[-1]) > _HOP * self.setup.settings.length_scale
        still = ~np.logical_or.accumulate(away[::-1])[::-1]
        return (still & (still.sum() > 2 * self._patience)).astype(np.float32)[:, None]

    def _tour(self, real: np.ndarray, rng: np.random.Generator) -> Tour:
        place = yield real
        if self._novelty(real[None], []) < self.map.spacing:
            place = yield from self._head_for(real, place, within=0)
        tried: list[np.ndarray] = []  # places and goals of this episode, which the landmarks do not cover yet
        while True:
            visits = self.map.visits + np.bincount(np.array(self.map.chosen, int), minlength=len(self.map.points))
            weights = (1 + visits) ** -3.0 / (self.map.spacing + lengths(self.map.points - place))
            self.map.chosen.append(int(rng.choice(len(weights), p=weights / weights.sum())))
            place = yield from self._head_for(self.map.points[self.map.chosen[-1]], place, self.map.spacing)
            idle = 0
            while idle < _IDLE_HOPS:
                directions = rng.standard_normal((_DIRECTIONS, len(place)))
                goals = place + directions * _HOP * self.map.spacing / np.linalg.norm(directions, axis=1, keepdims=True)
                goal = goals[self._novelty(goals, tried).argmax()]
                place = yield from self._head_for(goal, place, self.map.spacing)
                idle = 0 if self._novelty(place[None], tried) > self.map.spacing else idle + 1
                tried += [goal, place]

    def _head_for(self, goal: np.ndarray, place: np.ndarray, within: float) -> Tour:
        """Until the goal is that near, or the episode has stayed in one place for too long."""
        anchor, waited = place, 0
        while True:
            place = yield goal
            anchor, waited = (place, 0) if np.linalg.norm(place - anchor) > self.map.spacing else (anchor, waited + 1)
            if waited > self._patience or np.linalg.norm(place - goal) < within:
                return place

    def _novelty(self, points: np.ndarray, tried: list[np.ndarray]) -> np.ndarray:
        return np.sqrt(squared_distances(np.vstack([self.map.points, *tried]), points).min(1).clip(0))
