"""A sparse reward that is fitted to recorded episodes, for relabelling them without their task."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from her.envs.rollout import Episode

_ROUNDING = 1e-5  # a recording in float32 may put a step on the other side of the threshold


class ThresholdReward(NamedTuple):
    threshold: float
    hit: float
    miss: float

    @classmethod
    def fitted(cls, episodes: Sequence[Episode]) -> Self:
        """Raises ValueError, with the cause, unless the fit gives every recorded reward."""
        rewards = np.concatenate([episode.rewards for episode in episodes])
        distances = np.concatenate([goal_distances(episode) for episode in episodes])
        owners = np.repeat([episode.seed for episode in episodes], list(map(len, episodes)))
        values = np.unique(rewards)
        if len(values) != 2:
            raise ValueError(f"they take {len(values):,} value(s), and a threshold gives two")
        miss, hit = values.tolist()
        furthest = np.where(rewards == hit, distances, -np.inf).argmax()
        nearest = np.where(rewards == miss, distances, np.inf).argmin()
        if distances[furthest] >= distances[nearest] * (1 + _ROUNDING):
            raise ValueError(
                f"episode {owners[furthest]} earns {hit:g} at a distance of {distances[furthest]:.4g} from its goal, "
                f"and episode {owners[nearest]} earns {miss:g} at {distances[nearest]:.4g}"
            )
        return cls(float(distances[furthest] + distances[nearest]) / 2, hit, miss)

    def __call__(self, achieved: np.ndarray, goal: np.ndarray) -> Any:
        """For flat goals [..., width]."""
        return np.where(np.linalg.norm(achieved * 1.0 - goal, axis=-1) <= self.threshold, self.hit, self.miss)


def goal_distances(episode: Episode) -> np.ndarray:
    """After each step, to the goal that it was played for."""
    offsets = episode.observations["achieved_goal"][1:] * 1.0 - episode.observations["desired_goal"][:-1]
    return np.linalg.norm(offsets.reshape(len(episode), -1), axis=1)
