"""Leads an object up, across and down, so that it clears a rim or a wall."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from her.arrays import lengths
from her.goals.point import Reading
from her.planners.planner import Planner

_THERE = 1.25  # radii


@dataclass(frozen=True)
class Carry(Planner, stored_as="carry"):
    """Each part of a goal begins with a position. One more entry, unless it is an angle, says to let go."""

    heights: Sequence[float]  # at which each part travels
    radius: float
    lets_go: bool

    def plan(self, xp: Any, reading: Reading, memory: Any) -> tuple[Any, Any]:
        return self.next_goals(xp, reading.achieved, reading.desired), memory

    def next_goals(self, xp: Any, achieved: Any, desired: Any) -> Any:
        size, near, parts = desired.shape[1] // len(self.heights), _THERE * self.radius, []
        for part, height in enumerate(self.heights):
            here, there = (goals[:, part * size : (part + 1) * size] for goals in (achieved, desired))
            across = xp.where(here[:, 2:3] > height - near, there[:, :2], here[:, :2])
            over = xp.concatenate([across, there[:, 2:3].clip(height)], axis=1)
            arrived = lengths(there[:, :2] - here[:, :2])[:, None] < near
            parts += [xp.where(arrived, there[:, :3], over), there[:, 3:]]
            if self.lets_go:  # but not from a height
                lowered = here[:, 2:3] < (there[:, 2:3] + self.radius).clip(height - self.radius)
                parts[-1:] = [there[:, 3:4] * (arrived & lowered), there[:, 4:]]
        return xp.concatenate(parts, axis=1)
