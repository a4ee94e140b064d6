"""Limits what a fine counts for. The critic's squared error on a huge one would drown the goal's reward."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.settings import HindsightSettings, usual_discount
from her.calibrate.probe import Measurements
from her.calibrate.scale import rounded
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting

_LARGEST_FINE = 2.0  # times the cost of missing the goal for ever, so that no goal is worth a fine


class Fines(Aid):
    SWITCH = "limits_fines"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        lowest_reward: float | None = setting(
            None, "the critic learns a lower reward, such as a large fine, as this one", unset="off", measured=True
        )

        @property
        def limits_fines(self) -> bool:
            return self.lowest_reward is not None

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        miss = min(found.reward.miss, found.usual_reward)
        cost = _LARGEST_FINE * (abs(found.reward.hit - miss) or 1) / (1 - usual_discount(found.horizon))
        return {"lowest_reward": miss - rounded(cost)}

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        limited = samples.reward.clamp(min=self.setup.settings.lowest_reward)
        samples.extra_reward = samples.extra_reward + (limited - samples.reward) * (samples.extra_reward != 0)
        samples.reward = limited
