"""Rotations: a policy with `max_turn` meets only near goals. So it learns from those, and is paid for progress."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from her.agents.hindsight.aid import Aid
from her.policies.rotations import Symmetry, shortened, turn_to, turned
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import GoalStrategy, Replay

_RANDOM_SHARE = 0.5  # of the goals. Hindsight seldom names a turn that the step has led away from.
_OWN_SHARE = 0.3  # These show the critic what became of the goal that the policy was really heading for.
_REACH = 1.8  # times max_turn: the largest random turn
_BRISK = 0.1  # radians in a step. This pace earns as much as a miss costs.
_MOST_PACE = 3.0


class NearTurns(NamedTuple):
    """A goal strategy that mixes another's goals with the episode's own and with random turns, all within reach."""

    strategy: GoalStrategy
    max_turn: float
    symmetry: Symmetry | None

    def __call__(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
        here, own, others = map(
            torch.as_tensor, (replay.achieved(steps), replay.desired(steps), self.strategy(replay, steps, rng))
        )
        chance = torch.from_numpy(rng.random((len(steps), 1), np.float32)).to(here.device)
        goals = torch.where(chance < _OWN_SHARE, own, others)
        turns = shortened(torch, turn_to(torch, here[:, 3:], goals[:, 3:], self.symmetry), self.max_turn)
        random = torch.from_numpy(_random_turns(len(steps), _REACH * self.max_turn, rng)).to(here.device)
        turns = torch.where(chance >= 1 - _RANDOM_SHARE, random, turns)
        return torch.cat([goals[:, :3], turned(torch, here[:, 3:], turns)], 1)


def _random_turns(count: int, largest: float, rng: np.random.Generator) -> np.ndarray:
    axes = rng.standard_normal((count, 3), np.float32)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    halves = largest / 2 * rng.random((count, 1), np.float32) ** 2  # small ones are common, since they decide success
    return np.hstack([np.cos(halves), np.sin(halves) * axes])


class TurnProgress(Aid):
    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        pace = (self._angles(samples.now) - self._angles(samples.after)) / _BRISK
        samples.bonus = samples.bonus + pace.clamp(-_MOST_PACE, _MOST_PACE)

    def _angles(self, rows: Tensor) -> Tensor:
        columns = self.setup.columns
        here, goals = rows[:, columns.achieved], rows[:, columns.desired]
        turns = turn_to(torch, here[:, 3:], goals[:, 3:], self.setup.settings.symmetry)
        return 2 * torch.atan2(turns[:, 1:].norm(dim=1), turns[:, 0])
