"""Follows a table of routes between landmarks, which are goals that were achieved in training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from her.goals.nearest import nearest
from her.goals.point import Point, Reading
from her.planners.planner import Planner

_NEAREST = 0.6  # as a share of the reach. The policy would stop at a waypoint that seemed nearer, and not pass it.


@dataclass(frozen=True)
class Waypoints(Planner, stored_as="waypoints"):
    goal: Point
    landmarks: Any  # [n, part_size]
    routes: Any  # [from, to]: the landmark to head for, or -1 to head for the goal itself
    reach: float  # the furthest goal that the networks have learnt

    def __post_init__(self) -> None:
        if self.routes.shape != (len(self.landmarks),) * 2 or self.routes.max() >= len(self.landmarks):
            raise ValueError("its routes do not match its landmarks")

    def plan(self, xp: Any, reading: Reading, memory: Any) -> tuple[Any, Any]:
        here, there = self.goal.attended(reading.achieved, reading.desired)
        via = self.routes[nearest(self.landmarks, here), nearest(self.landmarks, there)]
        passing = via[:, None] >= 0
        ahead = xp.where(passing, self.landmarks[via], there)
        goals = self.goal.near(here, ahead, self.reach, passing * self.reach * _NEAREST)
        return self.goal.with_attended(reading.achieved, reading.desired, goals), memory

    def route(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        if self.goal.parts > 1:  # each part has a route of its own
            return None
        via, end = nearest(self.landmarks, np.array([achieved, desired]))
        visited: list[Any] = []
        while (via := self.routes[via, end]) >= 0 and via not in visited:
            visited.append(via)
        return self.landmarks[visited]
