"""Samples steps from the store and gives them new goals."""

from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from her.replay.store import Draw, Ending, ReplayBuffer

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


def goal_rows(draw: Draw, strategy: Strategy, rng: np.random.Generator) -> np.ndarray:
    """For each step t, the row whose achieved goal becomes its goal."""
    if strategy == "future":  # t + 1 ... T
        return draw.row + rng.integers(1, draw.ahead + 1)
    if strategy == "episode":  # 1 ... T
        return draw.row + rng.integers(1 - draw.behind, draw.ahead + 1)
    return draw.row + draw.ahead


class Hindsight:
    def __init__(
        self, reward_function: RewardFunction, strategy: Strategy, k: float, real_goal_share: float, noise: float = 0
    ) -> None:
        self._reward_function, self._strategy, self._noise = reward_function, strategy, noise
        self.success_share: Tensor | None = None  # of the latest relabelled samples: those with the best reward
        self._hindsight_share = 0.0 if strategy == "none" else (1 - real_goal_share) * k / (k + 1)
        self._real_goal_share = 0.0 if strategy == "none" else real_goal_share

    def sample(
        self, store: ReplayBuffer, count: int, rng: np.random.Generator, newest: int | None = None
    ) -> Transitions:
        """Row numbers are drawn on the host. Rows, goals and rewards stay on the store's device."""
        draw = store.draw_preferred(count, rng) if newest is None else store.draw(count, rng, newest)
        return self.relabel(store, draw, rng)

    def relabel(self, store: ReplayBuffer, draw: Draw, rng: np.random.Generator) -> Transitions:
        columns, count = store.columns, len(draw.row)
        now, after = store.read(draw.row), store.read(draw.row + 1)
        reward, ending = now[:, columns.reward].clone(), now[:, columns.ending]
        terminal = ending != Ending.NONE

        lot = rng.random(count)
        in_hindsight = np.flatnonzero(lot < self._hindsight_share)
        borrowing = np.flatnonzero(lot >= 1 - self._real_goal_share)
        changed = np.concatenate([in_hindsight, borrowing])
        if len(changed) == 0:
            return Transitions(now, after, reward, terminal)
        reached = goal_rows(Draw(*(part[in_hindsight] for part in draw)), self._strategy, rng)
        asked = store.draw(len(borrowing), rng).row
        goal = torch.cat([store.read(reached, columns.achieved), store.read(asked, columns.desired)])
        if self._noise:
            # Each goal has its own scale, so that hits and near misses both stay common in many dimensions.
            scales = self._noise * rng.random((len(reached), 1), np.float32)
            moves = scales * rng.standard_normal((len(reached), goal.shape[1]), np.float32)
            goal[: len(reached)] += store.to_device(moves)
        infos = store.infos(draw.row[changed]) if self._reward_function.reads_info else []
        index = store.to_device(changed)
        new_reward, ends = self._reward_function(after[:, columns.achieved].index_select(0, index), goal, infos)
        self.success_share = (new_reward == new_reward.max()).float().mean()
        if (extra_rewards := store.extra_rewards(draw.row[changed])) is not None:
            new_reward = new_reward + store.to_device(extra_rewards)

        now[:, columns.desired].index_copy_(0, index, goal)
        after[:, columns.desired].index_copy_(0, index, goal)
        reward.index_copy_(0, index, new_reward.float())
        if ends is not None:
            terminal.index_copy_(0, index, ends | (ending.index_select(0, index) == Ending.FAILURE))
        return Transitions(now, after, reward, terminal)
