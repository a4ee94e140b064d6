"""Gives sampled steps new goals."""

from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from her.replay.store import Draw, Ending, ReplayBuffer
from her.replay.view import GoalStrategy, Replay

Strategy = Literal["future", "final", "episode", "none"]


class RewardFunction(Protocol):
    """Scores steps against goals that they were not played for."""

    @property
    def reads_info(self) -> bool: ...

    def __call__(self, achieved: Tensor, goal: Tensor, infos: list[str]) -> tuple[Tensor, Tensor | None]:
        """Rewards [n], and whether each goal ends the episode (None if no goal ever does)."""


class Transitions(NamedTuple):
    now: Tensor  # [n, row width]; its desired goal is the one to learn from
    after: Tensor  # the next rows, likewise
    reward: Tensor  # [n]
    terminal: Tensor  # [n] bool


class Hindsight:
    def __init__(
        self,
        reward_function: RewardFunction,
        strategy: GoalStrategy | None,
        k: float,
        real_goal_share: float,
        noise: float = 0,
        goal_image: tuple[int, ...] | None = None,
    ) -> None:
        """Without a strategy, no goal changes. `goal_image` is the shape of goals that are images."""
        self.success_share: Tensor | None = None  # of the latest relabelled samples: those with the best reward
        self._reward_function = reward_function
        self._strategy = strategy
        self._noise = noise
        self._goal_image = goal_image
        self._hindsight_share = (1 - real_goal_share) * k / (k + 1) if strategy else 0.0
        self._real_goal_share = real_goal_share if strategy else 0.0

    def relabel(self, store: ReplayBuffer, draw: Draw, rng: np.random.Generator) -> Transitions:
        """Step numbers are drawn on the host. Rows, goals and rewards stay on the store's device."""
        columns = store.columns
        count = len(draw.row)
        now = store.read(draw.row)
        after = store.read(draw.row + 1)
        reward = now[:, columns.reward].clone()
        ending = now[:, columns.ending]
        terminal = ending != Ending.NONE

        lot = rng.random(count)
        in_hindsight = np.flatnonzero(lot < self._hindsight_share)
        borrowing = np.flatnonzero(lot >= 1 - self._real_goal_share)
        changed = np.concatenate([in_hindsight, borrowing])
        if len(changed) == 0 or self._strategy is None:
            return Transitions(now, after, reward, terminal)
        reached = now[:0, columns.achieved]
        if len(in_hindsight):
            reached = torch.as_tensor(self._strategy(Replay(store), draw.step[in_hindsight], rng))
        asked = store.draw(len(borrowing), rng).row
        goal = torch.cat([reached, store.read(asked, columns.desired)])
        if self._noise:
            # Each goal has its own scale, so that hits and near misses both stay common in many dimensions.
            scales = self._noise * rng.random((len(reached), 1), np.float32)
            moves = scales * rng.standard_normal((len(reached), goal.shape[1]), np.float32)
            goal[: len(reached)] += store.to_device(moves)
        infos = store.infos(draw.row[changed]) if self._reward_function.reads_info else []
        index = store.to_device(changed)
        compared = [after[:, columns.achieved].index_select(0, index), goal]
        if self._goal_image:
            compared = [torch.from_numpy(store.images(one[:, 0].numpy(), self._goal_image)) for one in compared]
        new_reward, ends = self._reward_function(compared[0], compared[1], infos)
        self.success_share = (new_reward == new_reward.max()).float().mean()
        if (extra_rewards := store.extra_rewards(draw.row[changed])) is not None:
            new_reward = new_reward + store.to_device(extra_rewards)

        now[:, columns.desired].index_copy_(0, index, goal)
        after[:, columns.desired].index_copy_(0, index, goal)
        reward.index_copy_(0, index, new_reward.float())
        if ends is not None:
            terminal.index_copy_(0, index, ends | (ending.index_select(0, index) == Ending.FAILURE))
        return Transitions(now, after, reward, terminal)
