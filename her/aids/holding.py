"""An object that starts in the hand should stay there.

Hindsight alone teaches the opposite, since a fallen object meets the goal of lying where it fell, and for ever.
"""

import numpy as np

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.explorers import Moment
from her.replay.hindsight import Hindsight, Samples

# Both are costs of a step, beside the 1 that a miss costs.
_EDGE_COST = 0.5  # at drop_distance. An object drifts for many steps before it falls, and this warns of it early.
_DROPPED_COST = 1.5


class Holding(Aid):
    def gives_up(self, moment: Moment) -> np.ndarray:
        places = moment.flat("achieved_goal")[:, :3]
        if moment.time == 0:
            self._starts = places.copy()
        return np.linalg.norm(places - self._starts[moment.episodes], axis=1) > self._limit

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        achieved, draw = self.setup.columns.achieved, samples.draw
        offsets = samples.after[:, achieved] - samples.store.read(draw.row - draw.behind, achieved)
        strayed = offsets[:, :3].norm(dim=1) / self._limit
        dropped = strayed > 1
        for_ever = self.setup.settings.look_ahead(self.setup.task.horizon)
        samples.bonus = samples.bonus - _EDGE_COST * strayed.clamp(max=1) ** 2 - _DROPPED_COST * for_ever * dropped
        samples.terminal = samples.terminal | dropped

    @property
    def _limit(self) -> float:
        return self.setup.settings.drop_distance or np.inf
