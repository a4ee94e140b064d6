"""Noise on a policy's actions, which are in [-1, 1]."""

from typing import NamedTuple, Protocol

import numpy as np

from her.policies.observations import Observations


class Moment(NamedTuple):
    """One step of n episodes that run side by side."""

    observations: Observations  # flat or as the task declares them, each [n, ...]
    episodes: np.ndarray  # [n]: which of the episodes that began together these are; some may have ended
    time: int  # the steps that they have taken; at 0, all are new
    steps: int  # the run's steps before this cycle
    seeds: np.ndarray = np.arange(0)  # [n]: of their resets

    def flat(self, key: str) -> np.ndarray:
        """One part of the observations, as [n, width]."""
        return self.observations[key].reshape(len(self.episodes), -1)


class Explorer(Protocol):
    def __call__(self, actions: np.ndarray, moment: Moment, rng: np.random.Generator) -> np.ndarray:
        """The actions [n, size] to take, given the policy's."""


class GaussianNoise(NamedTuple):
    """Adds noise to actions, and replaces a share of them by uniform ones."""

    deviation: float
    random_share: float

    def __call__(self, actions: np.ndarray, moment: Moment, rng: np.random.Generator) -> np.ndarray:
        noisy = (actions + rng.normal(0, self.deviation, actions.shape)).clip(-1, 1)
        replaced = rng.random((len(actions), 1)) < self.random_share
        return np.where(replaced, rng.uniform(-1, 1, actions.shape), noisy).astype(np.float32)
