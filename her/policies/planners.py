"""What a goal policy heads for next, when its real goal is too far away or has several parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from her.formats.storage import State

TINY = 1e-12
NEAREST_WAYPOINT = 0.6  # as a share of the reach
_LEVEL = 0.5  # goals whose heights differ by less than this share of the radius are level


class Waypoints(NamedTuple):
    """A table of routes between landmarks, which are goals that were achieved in training."""

    landmarks: np.ndarray  # [n, goal]
    routes: np.ndarray  # [from, to]: the landmark to head for, or -1 to head for the goal itself
    reach: float  # the furthest goal that the networks have learnt

    def next_goals(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        via = self.routes[nearest(self.landmarks, achieved), nearest(self.landmarks, goals)]
        offsets = np.where(via[:, None] < 0, goals, self.landmarks[via]) - achieved
        # A waypoint is to be passed. If it seemed near, the policy would stop at it.
        lengths = np.linalg.norm(offsets, axis=1, keepdims=True).clip(TINY)
        return (
            achieved + offsets * lengths.clip((via[:, None] >= 0) * self.reach * NEAREST_WAYPOINT, self.reach) / lengths
        )

    def route(self, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """The waypoints [k, goal] for one start and one goal, without those two."""
        via, end = nearest(self.landmarks, np.array([start, goal]))
        visited: list[Any] = []
        while (via := self.routes[via, end]) >= 0 and via not in visited:
            visited.append(via)
        return self.landmarks[visited]


class Stages(NamedTuple):
    """Places the parts of a goal one at a time, the lowest first."""

    parts: int
    radius: float  # a part this near to its goal is placed
    effector: Sequence[int]  # columns of the observation, if they are known
    clearance: float  # an effector this far from a part has let it go

    def advance(self, stage: np.ndarray, observation: np.ndarray, achieved: np.ndarray, goals: np.ndarray) -> None:
        """Updates `stage` [n]: the part that is being placed, counted from 1, or 0 when an episode starts."""
        rows = np.arange(len(stage))
        places, wanted = (one.reshape(len(one), self.parts, -1) for one in (achieved, goals))
        heights = wanted[:, :, 2] if wanted.shape[2] == 3 else np.zeros(wanted.shape[:2])
        below = (heights[:, None] < heights[:, :, None] - _LEVEL * self.radius).sum(2)
        order = below * self.parts + np.arange(self.parts)
        due = np.linalg.norm(wanted - places, axis=2) > self.radius
        current = stage.clip(1) - 1
        due[rows, current] |= (stage > 0) & (self.gaps(np, observation, places)[rows, current] < self.clearance)
        stage[:] = 1 + np.where(due.any(1), np.where(due, order, np.inf).argmin(1), current)

    def gaps(self, xp: Any, observation: Any, places: Any) -> Any:
        """[n, parts], from the effector to each of `places` [n, parts, size]. `xp` is numpy or torch."""
        if not self.effector:
            return xp.full_like(places[:, :, 0], np.inf)
        offsets = places[:, :, : len(self.effector)] - observation[:, None, list(self.effector)]
        return xp.sqrt((offsets * offsets).sum(2))

    def next_goals(self, stage: np.ndarray, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return self.only(np, stage[:, None] - 1 == np.arange(self.parts), achieved, goals)

    def only(self, xp: Any, chosen: Any, achieved: Any, goals: Any) -> Any:
        """Goals in which one chosen part [n, parts] is to move, and the others are to stay where they are."""
        places, wanted = (one.reshape(len(one), self.parts, -1) for one in (achieved, goals))
        # The networks tell the chosen part by its offset, which must therefore never be 0.
        return xp.where(chosen[:, :, None], wanted + 1e-3 * self.radius, places).reshape(achieved.shape)


def nearest(landmarks: np.ndarray, points: np.ndarray) -> np.ndarray:
    return squared_distances(landmarks, points).argmin(1)


def squared_distances(landmarks: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[points, landmarks]."""
    # Both are centred, so that large coordinates lose no precision.
    origin = landmarks[0].astype(np.float64)
    landmarks, points = landmarks - origin, points - origin
    return (points * points).sum(1)[:, None] - 2 * points @ landmarks.T + (landmarks * landmarks).sum(1)


def planner_state(planner: Waypoints | Stages | None) -> State:
    return {f"planner.{name}": value for name, value in planner._asdict().items()} if planner else {}


def saved_planner(state: State) -> Waypoints | Stages | None:
    fields = {key.removeprefix("planner."): value for key, value in state.items() if key.startswith("planner.")}
    if "routes" not in fields:
        return Stages(**fields) if fields else None
    planner = Waypoints(**fields)
    count = len(planner.landmarks)
    if planner.routes.shape != (count, count) or planner.routes.max() >= count:
        raise ValueError("its routes do not match its landmarks")
    return planner
