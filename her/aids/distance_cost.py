"""A sparse reward makes all misses alike. This cost tells the critic which of them came nearer.

It is a cost and not a payment for progress, so that no return is above 0. That clip keeps the critic from diverging.
"""

from dataclasses import dataclass

import numpy as np

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import ONE_OBJECT, idle_if, unwrapped
from her.aids.shown import ShownGoal
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting


class DistanceCost(Aid):
    SWITCH = "charges_distance"

    @dataclass(frozen=True)
    class Settings(ShownGoal.Settings):
        distance_cost: float = setting(
            0.0,
            "the critic also pays this times ln(1 + distance to the goal / near_distance) for each step",
            low=0,
            needs=(
                ONE_OBJECT,
                unwrapped("achieved_goal"),
                idle_if(lambda own: not own.near_distance, "near_distance is off"),
            ),
        )

        @property
        def charges_distance(self) -> bool:
            return bool(self.distance_cost and self.near_distance)

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """Steps that were joined pay once, for the place where they end."""
        settings, columns = self.setup.settings, self.setup.columns
        distances = self.setup.goal.distance(samples.after[:, columns.achieved], samples.after[:, columns.desired])
        samples.bonus = samples.bonus - settings.distance_cost * (distances / settings.near_distance).log1p()
