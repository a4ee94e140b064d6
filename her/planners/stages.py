"""Places the parts of a goal one at a time, the lowest first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from her.arrays import lengths, library
from her.goals.parts import Parts
from her.goals.point import Reading, from_effector
from her.planners.planner import Planner

_LEVEL = 0.5  # goals whose heights differ by less than this share of the radius are level


@dataclass(frozen=True)
class Stages(Planner, stored_as="stages"):
    memory_size = 1  # the part that is being placed, counted from 1

    goal: Parts
    radius: float  # a part this near to its goal is placed
    effector: Sequence[int]  # columns of the observation, if they are known
    clearance: float  # an effector this far from a part has let it go

    def plan(self, xp: Any, reading: Reading, memory: Any) -> tuple[Any, Any]:
        places, wanted = self.goal.split(reading.achieved), self.goal.split(reading.desired)
        count = self.goal.parts
        numbers = xp.arange(1, count + 1)
        heights = wanted[:, :, -1] * float(self.goal.part_size == 3)
        below = (heights[:, None] < heights[:, :, None] - _LEVEL * self.radius).sum(2)
        held = (memory == numbers) & (self.gaps(reading.observation, places) < self.clearance)
        due = (lengths(wanted - places) > self.radius) | held
        first = 1.0 + xp.where(due, 1.0 * (below * count + numbers), np.inf).argmin(1)
        stage = xp.where(due.any(1), first, memory[:, 0].clip(1))[:, None]
        return self.only(stage == numbers, reading.achieved, wanted), stage

    def gaps(self, observation: Any, places: Any) -> Any:
        """[n, parts], from the effector to each of `places` [n, parts, size]."""
        if not self.effector:
            return library(places).full_like(places[:, :, 0], np.inf)
        offsets = from_effector(observation, self.effector, places)
        return library(places).sqrt((offsets * offsets).sum(2))

    def only(self, chosen: Any, achieved: Any, wanted: Any) -> Any:
        """The networks tell the chosen part by its offset, which must therefore never be 0."""
        return self.goal.only(chosen, achieved, wanted + 1e-3 * self.radius)
