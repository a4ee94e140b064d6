"""Rotations: a policy with `max_turn` meets only near goals. So it learns from those, and is paid for progress."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from her.agents.hindsight.aid import Aid
from her.policies.rotations import Symmetry, shortened, turn_to, turned
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import GoalStrategy, Replay

_RANDOM_SHARE = 0.5  # of the goals. Hindsight seldom names a turn that the step has led away from.
_OWN_SHARE = 0.3  # These show the critic what became of the goal that the policy was really heading for.
_REACH = 1.8  # times max_turn: the largest random turn
_BRISK = 0.1  # radians in a step. This pace earns as much as a miss costs.
_MOST_PACE = 3.0
_METRES_PER_RADIAN = 0.1  # where a goal has a place too. The Hand's dense reward weighs the two so.
_PLACELESS_SHARE = 0.3  # of the small turns. A large turn's value comes from the small ones that it leads to.
_PLACED_REACH = 1.5  # times place_within: the largest turn of a goal that has a place
_LARGEST_MOVE = 0.06  # metres, to a random goal's place


class NearTurns(NamedTuple):
    """A goal strategy that mixes another's goals with the episode's own and with random turns, all within reach."""

    strategy: GoalStrategy
    max_turn: float
    symmetry: Symmetry | None
    place_within: float | None = None

    def __call__(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
        here, own, others = map(
            torch.as_tensor, (replay.achieved(steps), replay.desired(steps), self.strategy(replay, steps, rng))
        )

        def chances() -> Tensor:
            return torch.from_numpy(rng.random((len(steps), 1), np.float32)).to(here.device)

        def directions() -> Tensor:
            return normalize(torch.from_numpy(rng.standard_normal((len(steps), 3), np.float32))).to(here.device)

        chance = chances()
        goals = torch.where(chance < _OWN_SHARE, own, others)
        turns = shortened(torch, turn_to(torch, here[:, 3:], goals[:, 3:], self.symmetry), self.max_turn)
        random, sizes = chance >= 1 - _RANDOM_SHARE, chances()
        halves = _REACH * self.max_turn / 2 * sizes**2  # small turns are common, since they decide success
        turns = torch.where(random, torch.cat([halves.cos(), halves.sin() * directions()], 1), turns)
        places = goals[:, :3]
        if self.place_within:
            places = torch.where(random, here[:, :3] + _LARGEST_MOVE * sizes * chances() * directions(), places)
            far = turns[:, :1] < math.cos(_PLACED_REACH * self.place_within / 2)
            # Wherever the step leaves the object, this place is met, and so the reward is the turn's alone.
            reached = torch.as_tensor(replay.achieved(steps, 1))[:, :3]
            places = torch.where(far | (chances() < _PLACELESS_SHARE), reached, places)
        return torch.cat([places, turned(torch, here[:, 3:], turns)], 1)


class TurnProgress(Aid):
    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        if self.setup.settings.place_within:  # a goal without a place has the object's own before the step too
            placeless = torch.eq(*self._places(samples.after)).all(1, keepdim=True)
            here, goals = self._places(samples.now)
            goals.copy_(torch.where(placeless, here, goals))
        pace = (self._distances(samples.now) - self._distances(samples.after)) / _BRISK
        samples.bonus = samples.bonus + pace.clamp(-_MOST_PACE, _MOST_PACE)

    def _places(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        columns = self.setup.columns
        return rows[:, columns.achieved][:, :3], rows[:, columns.desired][:, :3]

    def _distances(self, rows: Tensor) -> Tensor:
        settings, columns = self.setup.settings, self.setup.columns
        turns = turn_to(torch, rows[:, columns.achieved][:, 3:], rows[:, columns.desired][:, 3:], settings.symmetry)
        angles = 2 * torch.atan2(turns[:, 1:].norm(dim=1), turns[:, 0])
        if not settings.place_within:
            return angles
        return angles + torch.sub(*self._places(rows)).norm(dim=1) / _METRES_PER_RADIAN
