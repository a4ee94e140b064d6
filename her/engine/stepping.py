"""The protocol of batched environments, which stock copies and the robots' simulator both follow."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

Observations = dict[str, np.ndarray]


class Step(NamedTuple):
    """One row for each copy that was stepped."""

    observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray  # 1, 0, or NaN where the task gave no flag
    infos: list[dict[str, Any]] | None = None


class BatchedEnv(Protocol):
    """Up to `width` copies of a task. It never resets by itself."""

    width: int

    def reset(self, seeds: Sequence[int]) -> Observations:
        """Starts one copy for each seed."""

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        """Gives `actions[i]` to copy number `copies[i]`."""

    def unstable(self, copy: int) -> bool:
        """Whether MuJoCo has found this copy unstable since its reset."""
