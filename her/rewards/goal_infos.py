"""Finds an entry of `info` that the reward reads, though it only holds for the goal that was played.

A count of the steps spent at the goal is one. It has its usual value exactly while the goal is far away.
"""

import collections
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from her.envs.rollout import Episode
from her.rewards.fitted import goal_distances

_FEWEST_EPISODES = 5
_MOST_STEPS = 50_000
_ALWAYS = 0.95


class GoalInfos:
    def __init__(self) -> None:
        # For each key and episode: its goal, each step's distance from that, and the entry's values.
        self._seen: dict[str, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = collections.defaultdict(list)
        self._steps = 0

    def observe(self, episode: Episode, keys: Sequence[str]) -> None:
        if not keys or self._steps >= _MOST_STEPS:
            return
        self._steps += len(episode)
        first_goal = episode.observations["desired_goal"][0].ravel() * 1.0
        distances = goal_distances(episode)
        for key in keys:
            values: list[Any] = [info.get(key, 0) for info in episode.infos]
            if all(isinstance(value, Real | np.bool_) for value in values):
                self._seen[key].append((first_goal, distances, np.array(values, float)))

    def tied_to_goal(self) -> str | None:
        if self._steps < _MOST_STEPS:
            return next((key for key, episodes in self._seen.items() if _only_at_goal(episodes)), None)
        return None


def _only_at_goal(episodes: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> bool:
    _, all_distances, all_values = zip(*episodes, strict=True)
    distances, values = np.concatenate(all_distances), np.concatenate(all_values)
    usual = values[distances.argmax()]
    goals = np.array([goal for goal, _, own in episodes if (own != usual).any()])
    if len(goals) < _FEWEST_EPISODES:
        return False
    near = distances <= distances[values != usual].max()
    # If all goals lie close together, the entry may depend on that place and not on the goal.
    apart = np.linalg.norm(goals - goals.mean(0), axis=1).max() > distances[near].max()
    return bool(apart and near.mean() < 0.5 and (values[near] != usual).mean() > _ALWAYS)
