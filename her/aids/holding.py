"""An object that starts in the hand should stay there.

Hindsight alone teaches the opposite, since a fallen object meets the goal of lying where it fell, and for ever.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.needs import NUMERIC_GOALS, unwrapped
from her.agents.hindsight.settings import HindsightSettings
from her.arrays import lengths
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting

# Both are costs of a step, beside the 1 that a miss costs.
_EDGE_COST = 0.5  # at drop_distance. An object drifts for many steps before it falls, and this warns of it early.
_DROPPED_COST = 1.5


class Holding(Aid):
    SWITCH = "drop_distance"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        drop_distance: float | None = setting(
            None,
            "an object this far from its start is dropped: the critic is fined, and exploring ends",
            above=0,
            unset="off",
            needs=(NUMERIC_GOALS, unwrapped("achieved_goal")),
        )

    def gives_up(self, moment: Moment) -> np.ndarray:
        if moment.time == 0:
            self._starts = moment.flat("achieved_goal").copy()
        return self._strayed(moment.flat("achieved_goal"), self._starts[moment.episodes]) > 1

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        achieved, draw = self.setup.columns.achieved, samples.draw
        strayed = self._strayed(samples.after[:, achieved], samples.store.read(draw.row - draw.behind, achieved))
        dropped = strayed > 1
        for_ever = self.setup.settings.look_ahead(self.setup.task.horizon)
        samples.bonus = samples.bonus - _EDGE_COST * strayed.clamp(max=1) ** 2 - _DROPPED_COST * for_ever * dropped
        samples.terminal = samples.terminal | dropped

    def _strayed(self, achieved: Any, start: Any) -> Any:
        """In drop distances."""
        return lengths(self.setup.goal.position(achieved - start)) / self.setup.settings.drop_distance
