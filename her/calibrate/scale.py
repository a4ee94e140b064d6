"""A task's lengths and the shape of its reward, found by asking `compute_reward` about goals."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from her.calibrate.motion import flat
from her.envs.rollout import Episode
from her.envs.task import Task
from her.rewards.task_reward import TaskReward

_BISECTIONS = 20
_MOST_ENTRIES = 64  # of a wider goal, each entry is not tested
_MOST_EPISODES = 8
_WAY_TO_GOAL = np.linspace(0, 1, 101)
_NEAR = 0.1  # as a share of that way


class RewardShape(NamedTuple):
    hit: float = 0.0  # for a goal that is met exactly
    miss: float = -1.0  # for a real goal at its usual distance
    graded: float = 0.0  # the share of that difference that comes gradually, and not in one jump
    flatness: float = 0.0  # 0 if the reward is at least as steep near the goal as elsewhere, and 1 if it is level


def rounded(value: float) -> float:
    """To three digits, which read well in a config file."""
    return float(f"{value:.3g}")


def goal_distance(episodes: Sequence[Episode], ignored: Sequence[int] = ()) -> float:
    """The typical distance to the goal under random actions, or 1 if there is never any."""
    gaps = np.concatenate([flat(episode, "desired_goal") - flat(episode, "achieved_goal") for episode in episodes])
    return float(np.linalg.norm(np.delete(gaps, ignored, 1), axis=1).mean()) or 1.0


def ignored_entries(task: Task, episodes: Sequence[Episode]) -> list[int]:
    """The goal's entries that change no reward. None is named if the reward shows no interest in any."""
    width = flat(episodes[0], "achieved_goal").shape[1]
    if width > _MOST_ENTRIES or task.observation_spec.sources.get("desired_goal"):
        return []
    reward_function = TaskReward(task)
    sizes = goal_distance(episodes) * np.array([[0.01], [1], [100]])
    ignored = list(range(width))
    with _asking():
        for episode in episodes[:_MOST_EPISODES]:
            achieved, desired = (flat(episode, key)[-1] for key in ("achieved_goal", "desired_goal"))
            for entry in list(ignored):
                # Both goals move, since a quaternion's entry matters only where the other's is not 0.
                moves = np.concatenate([sizes, -sizes]) * np.eye(width)[entry]
                starts = np.concatenate([achieved + 0 * moves, achieved + moves, achieved + 0 * moves])
                goals = np.concatenate([achieved + 0 * moves, achieved + moves, desired + 0 * moves])
                moved = goals - 2 * np.tile(moves, (3, 1))
                before, after = (_rewards(reward_function, episode, starts, wanted) for wanted in (goals, moved))
                if (before != after).any():
                    ignored.remove(entry)
        return ignored if len(ignored) < width else []
    return []


def rewards_around(task: Task, episode: Episode, moves: np.ndarray) -> np.ndarray:
    """For the goals that lie these moves [n, goal] from the episode's last achieved one, or NaN if that fails."""
    achieved = flat(episode, "achieved_goal")[-1]
    with _asking():
        return _rewards(TaskReward(task), episode, achieved + 0 * moves, achieved + moves)
    return np.full(len(moves), np.nan)


def success_threshold(
    task: Task, episode: Episode, distance: float, parts: int = 1, skipped: Sequence[int] = ()
) -> float | None:
    """How far a goal can move along its strictest axis before the reward changes. A dense reward has none.

    A goal's `parts` all move at once. The `skipped` entries are no lengths.
    """
    achieved = flat(episode, "achieved_goal")[-1]
    reward_function = TaskReward(task)

    def reward(goal: np.ndarray) -> float:
        return float(_rewards(reward_function, episode, achieved[None], goal[None])[0])

    edges = []
    with _asking():
        perfect = reward(achieved)
        size = len(achieved) // parts
        for axis in np.tile(np.delete(np.eye(min(size, _MOST_ENTRIES), size), skipped, 0), parts):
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


def reward_shape(task: Task, episodes: Sequence[Episode]) -> RewardShape:
    """Follows the reward along the straight way from each episode's start to its goal."""
    reward_function = TaskReward(task)
    shapes = []
    with _asking():
        for episode in episodes[:_MOST_EPISODES]:
            start, goal = (flat(episode, key)[0] for key in ("achieved_goal", "desired_goal"))
            goals = start + _WAY_TO_GOAL[:, None] * (goal - start)
            rewards = _rewards(reward_function, episode, np.broadcast_to(start, goals.shape), goals)
            changes = np.abs(np.diff(rewards))
            if np.isfinite(rewards).all() and rewards[0] != rewards[-1]:
                near = np.interp(_NEAR, _WAY_TO_GOAL[1:], changes.cumsum()) / changes.sum()
                shapes.append((rewards[0], rewards[-1], 1 - changes.max() / changes.sum(), max(1 - near / _NEAR, 0)))
    if not shapes:
        return RewardShape()
    hit, miss, graded, flatness = np.median(shapes, 0).tolist()
    return RewardShape(hit, miss, round(graded, 1), round(flatness, 1))


def length_scale(threshold: float | None, distance: float) -> float:
    """The threshold, unless that is very tight or very loose for the distances in the task."""
    return rounded(distance / 4 if threshold is None else min(max(threshold, distance / 20), distance / 2))


def _rewards(reward_function: TaskReward, episode: Episode, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
    infos = (episode.infos[:1] or [{}]) * len(goals)
    return reward_function.rewards_by_row(reward_function.as_goals(achieved), reward_function.as_goals(goals), infos)


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    """A reward that fails on made-up goals is reported by the reward check, with its cause."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        yield
