"""Reports how often the achieved goal moves, and how often a real goal lies beyond all that was achieved."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from her.agents.hindsight.aid import Aid, Setup
from her.calibrate.motion import flat, travel
from her.envs.rollout import Episode

_RECENT_STEPS = 5000
_NARROW = 0.25  # of the real goals' range


class GoalWatch(Aid):
    SAVED = ("moved", "achieved_range", "desired_range", "outside")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.moved = [0.0, 0.0]  # recent episodes that moved their achieved goal, and all recent ones
        self.achieved_range: list[list[float]] = []  # the least and the greatest value of each entry so far
        self.desired_range: list[list[float]] = []
        self.outside = 0.0  # recent episodes whose goal lay outside that range

    def observe(self, episodes: Sequence[Episode]) -> dict[str, float] | None:
        goal, length = self.setup.goal, self.setup.settings.length_scale
        paths = [flat(episode, "achieved_goal") for episode in episodes]
        goals = [goal.counted(flat(episode, "desired_goal")[:1, : goal.size])[0] for episode in episodes]
        extremes = [pick(goal.counted(path[:, : goal.size]), 0) for path in paths for pick in (np.min, np.max)]
        paths = list(map(goal.counted, paths))
        own = sum(map(len, episodes)), sum(travel(path) > length for path in paths), goals, extremes
        steps, moved, all_goals, all_extremes = zip(*self.setup.world.allgather(own), strict=True)
        if not (goals := list(itertools.chain(*all_goals))):
            return None
        seen = np.array([*self.achieved_range, *itertools.chain(*all_extremes)])
        self.achieved_range = low, high = [seen.min(0).tolist(), seen.max(0).tolist()]
        wanted = np.array([*self.desired_range, *goals])
        self.desired_range = [wanted.min(0).tolist(), wanted.max(0).tolist()]
        outside = int((np.linalg.norm(goals - np.clip(goals, low, high), axis=1) > length).sum())
        kept = math.exp(-sum(steps) / _RECENT_STEPS)
        self.moved = [kept * old + new for old, new in zip(self.moved, (sum(moved), len(goals)), strict=True)]
        self.outside = kept * self.outside + outside
        return {"moved_share": self.moved[0] / self.moved[1], "goals_outside": self.outside / self.moved[1]}

    def why_stalled(self) -> str | None:
        """A wrong frame shifts what is achieved, and wrong units shrink it along all entries. A jam does neither."""
        if not self.desired_range:
            return None
        achieved, desired = (np.diff(bounds, axis=0)[0] for bounds in (self.achieved_range, self.desired_range))
        narrow = (achieved < _NARROW * desired) & (desired > 2 * self.setup.settings.length_scale)
        if not narrow.any() or (achieved < _NARROW * desired).all() or len(narrow) != len(self.setup.goal.entries):
            return None
        return (
            f"The achieved goal has hardly moved along its entry {self.setup.goal.entries[narrow.argmax()]}, although "
            "real goals differ there. A joint may be jammed, an action may have no effect, or the object may never "
            "have been lifted. Watch it with `her render`, and mend the model or give --demos."
        )
