"""Learns a dense reward in two ways at once, and keeps the way that earns more of it.

A distance reward makes the last centimetres worth little, and a first touch of an object worth less than nothing,
so a policy that learns from it alone stops short. The same networks therefore also learn that reward with a bonus for
being at the goal. One more input, the mode, says which of the two a sample or an episode belongs to.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.needs import NO_CAMERA, NUMERIC_GOALS
from her.agents.hindsight.settings import HindsightSettings
from her.calibrate.probe import Measurements
from her.calibrate.scale import rounded
from her.envs.rollout import Episode
from her.policies.goal_policy import GoalPolicy
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting

_SHARE = 0.7  # for a wholly dense reward on an object
_RADIUS = 0.5  # in length scales: a dense reward does not tell its threshold, so this must lie well inside
_RECENT_STEPS = 20_000
_STANDARD_ERRORS = 2
_FEWEST_EPISODES = 10


class GoalBonus(Aid):
    SWITCH = "bonus_share"
    SAVED = ("returns",)
    inputs = 1

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        bonus_share: float = setting(
            0.0,
            "dense rewards: share of samples and exploring episodes with a bonus at the goal",
            low=0,
            high=0.9,
            measured=True,
            needs=(NO_CAMERA, NUMERIC_GOALS),
        )

        def kept(self) -> dict[str, Any]:
            """Any share gives the networks the mode."""
            return super().kept() | ({"bonus_share": _SHARE} if self.bonus_share else {})

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        """It makes up for a goal that seldom moves, and for a reward that hardly changes near the goal."""
        reward = found.reward
        return {"bonus_share": rounded(_SHARE * reward.graded * max(round(found.rest_share), reward.flatness))}

    @classmethod
    def summary(cls, settings: Settings) -> str:
        return "a goal bonus, for as long as it helps"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.share = setup.settings.bonus_share
        # For each mode, of recent episodes: their number, the sum of their returns, and of the returns' squares.
        self.returns = np.zeros((2, 3))

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """The bonus is paid as a cost for a miss, so that a hit stays at 0."""
        settings, columns = self.setup.settings, self.setup.columns
        mode = samples.store.to_device(rng.random(len(samples.now)) < self.share)
        distances = self.setup.goal.distance(samples.after[:, columns.achieved], samples.now[:, columns.desired])
        missed = distances > _RADIUS * settings.length_scale
        samples.bonus = samples.bonus + mode * -missed.float()
        samples.inputs = [*samples.inputs, (self.own_inputs, mode[:, None], mode[:, None])]

    def guide(self, inputs: np.ndarray, moment: Moment, rng: np.random.Generator) -> None:
        inputs[:, self.own_inputs] = [[self.mode(seed)] for seed in moment.seeds]

    def finish(self, policy: GoalPolicy) -> GoalPolicy:
        mode = self.better_mode()
        kept = {name: value for name, value in policy.settings.items() if mode or name != "bonus_share"}
        return dataclasses.replace(policy, mode=mode, settings=kept)

    def mode(self, seed: int) -> int:
        """Of the exploring episode with this seed: 1 with the bonus, or 0."""
        return int(np.random.default_rng([seed, 1]).random() < self.share)

    def observe(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Takes in every rank's new episodes, with the task's own rewards."""
        own = np.zeros_like(self.returns)
        for episode in episodes:
            own[self.mode(episode.seed)] += episode.rewards.sum() ** np.arange(3)
        steps, sums = zip(*self.setup.world.allgather((sum(map(len, episodes)), own)), strict=True)
        self.returns = math.exp(-sum(steps) / _RECENT_STEPS) * self.returns + sum(sums)
        return {"goal_bonus": self.better_mode()}

    def better_mode(self) -> int:
        """The bonus is dropped once the episodes without it clearly earn more of the task's own reward."""
        count, total, squares = self.returns.T
        if count.min() < _FEWEST_EPISODES:
            return 1
        means = total / count
        error = math.sqrt(((squares / count - means**2).clip(0) / count).sum())
        return int(means[0] - means[1] <= _STANDARD_ERRORS * error)
