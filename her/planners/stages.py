"""Places the parts of a goal one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from her.arrays import lengths, library
from her.goals.parts import Parts
from her.goals.point import Reading, from_effector
from her.planners.carry import Carry
from her.planners.planner import Planner

_LEVEL = 0.5  # goals whose heights differ by less than this share of the radius are level


@dataclass(frozen=True)
class Stages(Planner, stored_as="stages"):
    memory_size = 1  # the part that is being placed, counted from 1

    goal: Parts
    radius: float  # a part this near to its goal is placed
    effector: Sequence[int]  # columns of the observation, if they are known
    clearance: float  # an effector this far from a part has let it go
    carry: Carry | None = None  # which leads the chosen part. A fourth entry of a part is then no position.
    order: Sequence[int] = ()  # of the parts, counted from 0; without it, the lowest goal comes first

    def plan(self, xp: Any, reading: Reading, memory: Any) -> tuple[Any, Any]:
        places, wanted = self.goal.split(reading.achieved), self.goal.split(reading.desired)
        count = self.goal.parts
        numbers = xp.arange(1, count + 1)
        offsets, size = wanted - places, self.position_size
        heights = wanted[:, :, size - 1] * float(size == 3)
        below = (heights[:, None] < heights[:, :, None] - _LEVEL * self.radius).sum(2)
        for place, part in enumerate(self.order):
            below = xp.where(numbers == part + 1, place, below)
        near = self.gaps(reading.observation, places) < self.clearance
        held = (memory == numbers) & (near if size == self.goal.part_size else offsets[:, :, 3] > self.radius)
        due = (lengths(offsets[:, :, :size]) > self.radius) | held
        first = 1.0 + xp.where(due, 1.0 * (below * count + numbers), np.inf).argmin(1)
        stage = xp.where(due.any(1), first, memory[:, 0].clip(1))[:, None]
        if self.carry:
            wanted = self.goal.split(self.carry.next_goals(xp, reading.achieved, reading.desired))
        return self.only(stage == numbers, reading.achieved, wanted), stage

    @property
    def position_size(self) -> int:
        return 3 if self.carry else self.goal.part_size

    def gaps(self, observation: Any, places: Any) -> Any:
        """[n, parts], from the effector to each of `places` [n, parts, size]."""
        if not self.effector:
            return library(places).full_like(places[:, :, 0], np.inf)
        offsets = from_effector(observation, self.effector, places)
        return library(places).sqrt((offsets * offsets).sum(2))

    def only(self, chosen: Any, achieved: Any, wanted: Any) -> Any:
        """The networks tell the chosen part by its offset, which must therefore never be 0."""
        return self.goal.only(chosen, achieved, wanted + 1e-3 * self.radius)
