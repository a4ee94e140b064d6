"""When an achieved goal stands still, and when something sets it moving."""

from collections.abc import Sequence

import numpy as np

from her.envs.rollout import Episode

_REST_STEPS = 2  # an object that settles after reset has not rested yet, so that is no contact
_LAG = 3  # steps over which a movement is measured


def flat(episode: Episode, key: str) -> np.ndarray:
    """One part of the observations, as [T + 1, width]."""
    values = episode.observations[key]
    return values.reshape(len(values), values[0].size).astype(np.float64)


def distances(path: np.ndarray, lag: int) -> np.ndarray:
    """How far a path [T + 1, width] moves in each stretch of `lag` steps."""
    return np.linalg.norm(path[lag:] - path[:-lag], axis=1)


def rest_tolerance(episodes: Sequence[Episode], length_scale: float) -> float:
    """The largest movement that still counts as rest. It allows for a sensor's noise."""
    paths = [flat(episode, "achieved_goal") for episode in episodes]
    short, long = (np.concatenate([distances(path, lag) for path in paths]) for lag in (1, 2 * _LAG))
    jitter = float(np.median(short))
    # A real movement grows with time, and noise does not.
    is_noise = len(long) > 0 and np.median(long) <= 1.3 * jitter and jitter < length_scale
    return max(0.02 * length_scale, 2.5 * jitter * is_noise)


def rest_share(episodes: Sequence[Episode], tolerance: float) -> float:
    """The share of the time in which the achieved goal stands still."""
    moves = np.concatenate([distances(flat(episode, "achieved_goal"), min(_LAG, len(episode))) for episode in episodes])
    return float((moves <= tolerance).mean())


def contacts(episode: Episode, tolerance: float) -> list[int]:
    """The rows of the observations in which the achieved goal has just begun to move after a rest."""
    path = flat(episode, "achieved_goal")
    moving = distances(path, 1) > tolerance
    starts = [t for t in np.flatnonzero(moving).tolist() if t > 0 and not moving[max(t - _REST_STEPS, 0) : t].any()]
    # Noise now and then passes the tolerance, but leaves the object where it was.
    return [t + 1 for t in starts if np.linalg.norm(path[min(t + _LAG, len(moving))] - path[t - 1]) > 2 * tolerance]


def travel(episode: Episode) -> float:
    """The furthest that the achieved goal gets from its start."""
    path = flat(episode, "achieved_goal")
    return float(np.linalg.norm(path - path[0], axis=1).max())
