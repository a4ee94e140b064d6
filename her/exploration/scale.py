"""A task's lengths, in the units of its goals."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from her.envs.rollout import Episode
from her.exploration.motion import flat

_BISECTIONS = 20


def rounded(value: float) -> float:
    """To three digits, which read well in a config file."""
    return float(f"{value:.3g}")


def goal_distance(episodes: Sequence[Episode]) -> float:
    """The typical distance to the goal under random actions, or 1 if there is never any."""
    gaps = np.concatenate([flat(episode, "desired_goal") - flat(episode, "achieved_goal") for episode in episodes])
    return float(np.linalg.norm(gaps, axis=1).mean()) or 1.0


def success_threshold(env: Any, episode: Episode, distance: float) -> float | None:
    """How far a goal can move along its strictest axis before the reward changes. A dense reward has none."""
    space = env.observation_space["desired_goal"]
    achieved, info = flat(episode, "achieved_goal")[-1], episode.infos[-1] if episode.infos else {}

    def reward(goal: np.ndarray) -> float:
        goals = (row.astype(space.dtype).reshape(space.shape) for row in (achieved, goal))
        return float(env.get_wrapper_attr("compute_reward")(*goals, info))

    edges = []
    # A reward that fails on such goals is reported by the reward check, with its cause.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        perfect = reward(achieved)
        for axis in np.eye(len(achieved)):
            inside, outside = 1e-3 * distance, 10 * distance
            if reward(achieved + inside * axis) != perfect or reward(achieved + outside * axis) == perfect:
                continue
            for _ in range(_BISECTIONS):
                middle = (inside * outside) ** 0.5
                if reward(achieved + middle * axis) == perfect:
                    inside = middle
                else:
                    outside = middle
            edges.append(outside)
    return rounded(min(edges)) if edges else None


def length_scale(threshold: float | None, distance: float) -> float:
    """The threshold, unless that is very tight or very loose for the distances in the task."""
    return rounded(distance / 4 if threshold is None else min(max(threshold, distance / 20), distance / 2))


def lift_direction(episodes: Sequence[Episode], scale: float) -> np.ndarray | None:
    """A unit vector along which goals vary though the object's starts do not: "up", if goals are in the air."""
    starts, goals = (np.array([flat(one, key)[0] for one in episodes]) for key in ("achieved_goal", "desired_goal"))
    centre = starts.mean(0)
    if len(starts) <= len(centre) + 1:
        return None
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(starts.T)))
    fixed = axes[:, variances < (0.2 * scale) ** 2]
    offsets = (goals - centre) @ fixed  # [episodes, fixed axes]
    # Goals that vary along several such axes only show that the object always starts in one place.
    if fixed.shape[1] != 1 or offsets.std() < 0.5 * scale:
        return None
    return (fixed[:, 0] * np.sign(offsets.mean())).round(2) + 0.0
