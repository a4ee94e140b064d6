"""A task's lengths, in the units of its goals."""

import contextlib
import warnings
from collections.abc import Sequence

import numpy as np

from her.envs.rollout import Episode
from her.envs.task import Task
from her.exploration.motion import flat
from her.rewards.task_reward import TaskReward

_BISECTIONS = 20


def rounded(value: float) -> float:
    """To three digits, which read well in a config file."""
    return float(f"{value:.3g}")


def goal_distance(episodes: Sequence[Episode]) -> float:
    """The typical distance to the goal under random actions, or 1 if there is never any."""
    gaps = np.concatenate([flat(episode, "desired_goal") - flat(episode, "achieved_goal") for episode in episodes])
    return float(np.linalg.norm(gaps, axis=1).mean()) or 1.0


def success_threshold(task: Task, episode: Episode, distance: float) -> float | None:
    """How far a goal can move along its strictest axis before the reward changes. A dense reward has none."""
    achieved = flat(episode, "achieved_goal")[-1]
    reward_function = TaskReward(task)

    def reward(goal: np.ndarray) -> float:
        goals = (reward_function.as_goals(row[None]) for row in (achieved, goal))
        return float(reward_function.rewards_by_row(next(goals), next(goals), episode.infos[-1:] or [{}])[0])

    edges = []
    # A reward that fails on such goals is reported by the reward check, with its cause.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        perfect = reward(achieved)
        for axis in np.eye(len(achieved)):
            inside = 1e-3 * distance
            outside = 10 * distance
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


def reward_span(task: Task, episode: Episode) -> float | None:
    """What missing the goal typically costs, against a perfect hit."""
    reward_function = TaskReward(task)
    infos = episode.infos or [{}] * len(episode)
    achieved, goals = (reward_function.as_goals(flat(episode, key)[1:]) for key in ("achieved_goal", "desired_goal"))
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        hits, misses = (reward_function.rewards_by_row(achieved, wanted, infos) for wanted in (achieved, goals))
        costs = np.abs(hits - misses)
        if np.isfinite(costs).all() and costs.any():
            return float(costs[costs > 0].mean())
    return None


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


def goals_lie_apart(episodes: Sequence[Episode], scale: float) -> bool:
    """Whether the goals are far outside the region in which the object starts, as when it must be struck or thrown."""
    starts, goals = (np.array([flat(one, key)[0] for one in episodes]) for key in ("achieved_goal", "desired_goal"))
    spread = max(float(np.linalg.norm(starts.std(0))), 2 * scale)
    return bool(np.linalg.norm(goals.mean(0) - starts.mean(0)) > 2 * spread)
