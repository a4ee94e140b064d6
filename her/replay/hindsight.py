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
    span: Tensor | int = 1  # [n]: the steps from `now` to `after`
    later_reward: Tensor | float = 0  # [n]: the discounted rewards of all those steps but the first


class Hindsight:
    def __init__(
        self,
        reward_function: RewardFunction,
        strategy: GoalStrategy | None,
        k: float,
        real_goal_share: float,
        noise: float = 0,
        goal_image: tuple[int, ...] | None = None,
        gamma: float = 1,
    ) -> None:
        """Without a strategy, no goal changes. `goal_image` is the shape of goals that are images."""
        self.success_share: Tensor | None = None  # of the latest relabelled samples: those with the best reward
        self._reward_function = reward_function
        self._strategy = strategy
        self._noise = noise
        self._gamma = gamma
        self._goal_image = goal_image
        self._hindsight_share = (1 - real_goal_share) * k / (k + 1) if strategy else 0.0
        self._real_goal_share = real_goal_share if strategy else 0.0

    def relabel(self, store: ReplayBuffer, draw: Draw, rng: np.random.Generator) -> Transitions:
        """Step numbers are drawn on the host. Rows, goals and rewards stay on the store's device."""
        changed, goal = self._goals(store, draw, rng)
        steps, new_reward = self._scored(store, draw.row, changed, goal)
        if len(changed):
            self.success_share = (new_reward == new_reward.max()).float().mean()
        return self._past_coasting(store, draw, changed, steps) if store.strokes else steps

    def _goals(self, store: ReplayBuffer, draw: Draw, rng: np.random.Generator) -> tuple[np.ndarray, Tensor]:
        """Which samples get a new goal, and those goals."""
        lot = rng.random(len(draw.row))
        in_hindsight = np.flatnonzero(lot < self._hindsight_share)
        borrowing = np.flatnonzero(lot >= 1 - self._real_goal_share)
        reached = store.read(draw.row[:0], store.columns.achieved)
        if len(in_hindsight) and self._strategy:
            reached = torch.as_tensor(self._strategy(Replay(store), draw.step[in_hindsight], rng))
        asked = store.draw(len(borrowing), rng).row
        goal = torch.cat([reached, store.read(asked, store.columns.desired)])
        if self._noise:
            # Each goal has its own scale, so that hits and near misses both stay common in many dimensions.
            scales = self._noise * rng.random((len(reached), 1), np.float32)
            moves = scales * rng.standard_normal((len(reached), goal.shape[1]), np.float32)
            goal[: len(reached)] += store.to_device(moves)
        return np.concatenate([in_hindsight, borrowing]), goal

    def _scored(
        self, store: ReplayBuffer, rows: np.ndarray, changed: np.ndarray, goal: Tensor
    ) -> tuple[Transitions, Tensor]:
        """The steps at these rows, with new goals for the `changed` ones, and the rewards for those goals."""
        columns = store.columns
        now = store.read(rows)
        after = store.read(rows + 1)
        reward = now[:, columns.reward].clone()
        ending = now[:, columns.ending]
        steps = Transitions(now, after, reward, ending != Ending.NONE)
        if len(changed) == 0:
            return steps, reward[:0]
        infos = store.infos(rows[changed]) if self._reward_function.reads_info else []
        index = store.to_device(changed)
        compared = [after[:, columns.achieved].index_select(0, index), goal]
        if self._goal_image:
            compared = [torch.from_numpy(store.images(one[:, 0].numpy(), self._goal_image)) for one in compared]
        new_reward, ends = self._reward_function(compared[0], compared[1], infos)
        extra_rewards = store.extra_rewards(rows[changed])
        whole_reward = new_reward if extra_rewards is None else new_reward + store.to_device(extra_rewards)

        now[:, columns.desired].index_copy_(0, index, goal)
        after[:, columns.desired].index_copy_(0, index, goal)
        reward.index_copy_(0, index, whole_reward.float())
        if ends is not None:
            steps.terminal.index_copy_(0, index, ends | (ending.index_select(0, index) == Ending.FAILURE))
        return steps, new_reward

    def _past_coasting(self, store: ReplayBuffer, draw: Draw, changed: np.ndarray, steps: Transitions) -> Transitions:
        """Joins each step with the coasting that follows it.

        No action matters while the object coasts, so the stored rewards are those that any policy would get.
        """
        counts = store.coasts(draw.step)
        owner = np.repeat(np.arange(len(counts)), counts)
        if len(owner) == 0:
            return steps
        starts = counts.cumsum() - counts
        later = np.arange(len(owner)) - starts[owner] + 1
        relabelled = np.flatnonzero(np.isin(owner, changed))
        goal = steps.now[store.to_device(owner[relabelled]), store.columns.desired]
        coasting, _ = self._scored(store, store.at(draw.step[owner] + later).row, relabelled, goal)

        owners = store.to_device(owner)
        # A goal that ends the episode leaves no reward for the steps behind it.
        ended = coasting.terminal.cumsum(0) - coasting.terminal.long()
        counted = (ended == ended[store.to_device(starts[owner])]) & ~steps.terminal[owners]
        discounts = store.to_device((self._gamma**later).astype(np.float32))
        reward = torch.zeros_like(steps.reward).index_add_(0, owners, coasting.reward * discounts * counted)
        terminal = steps.terminal.long().index_add_(0, owners, coasting.terminal.long()) > 0
        joined = np.flatnonzero(counts)
        steps.after[store.to_device(joined)] = coasting.after[store.to_device((starts + counts - 1)[joined])]
        return steps._replace(terminal=terminal, span=store.to_device(1 + counts), later_reward=reward)
