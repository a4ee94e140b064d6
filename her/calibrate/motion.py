"""When an achieved goal stands still, and when something sets it moving. Every test allows for a sensor's noise."""

from collections.abc import Sequence

import numpy as np

from her.envs.rollout import Episode

_REST_STEPS = 2  # an object that settles after reset has not rested yet, so that is no contact
_LAG = 3  # steps over which a movement is measured
_MEDIAN_BEND = 0.6745 * 6**0.5  # the median size of a second difference of white noise, in its standard deviations


def flat(episode: Episode, key: str) -> np.ndarray:
    """One part of the observations, as [T + 1, width]."""
    values = episode.observations[key]
    return values.reshape(len(values), values[0].size).astype(np.float64)


def distances(path: np.ndarray, lag: int) -> np.ndarray:
    """How far a path [T + 1, width] moves in each stretch of `lag` steps."""
    return np.linalg.norm(path[lag:] - path[:-lag], axis=1)


def sensor_noise(still: np.ndarray, paths: Sequence[np.ndarray]) -> np.ndarray:
    """Each entry's standard deviation. `still` is a path without actions, on which a real movement is smooth."""
    if len(still) < 3:
        return np.zeros(still.shape[1])
    few, all_steps = (
        np.median(np.abs(np.concatenate([np.diff(path, 2, axis=0) for path in group])), 0) / _MEDIAN_BEND
        for group in ([still], paths)
    )
    # Where the goal mostly rests, all the steps give a more exact figure. A real movement grows with time.
    step, stride = (np.median(np.concatenate([distances(path, lag) for path in paths])) for lag in (1, 2))
    return all_steps if stride < 1.3 * step and (all_steps < 4 * few).all() else np.minimum(few, all_steps)


def rest_tolerance(noise: np.ndarray, length_scale: float) -> float:
    """The largest movement that still counts as rest. Noise alone passes it in a few steps of a thousand."""
    return max(0.02 * length_scale, float(2**0.5 * (np.linalg.norm(noise) + 2 * noise.max())))


def rest_share(paths: Sequence[np.ndarray], tolerance: float) -> float:
    """The share of the time in which these paths stand still."""
    moves = np.concatenate([distances(path, min(_LAG, len(path) - 1)) for path in paths])
    return float((moves <= tolerance).mean())


def speed(paths: Sequence[np.ndarray]) -> float:
    """How far these paths typically move in a step."""
    return float(np.median(np.concatenate([distances(path, lag := min(_LAG, len(path) - 1)) / lag for path in paths])))


def contacts(path: np.ndarray, tolerance: float) -> list[int]:
    """The rows of a path [T + 1, width] in which it has just begun to move after a rest."""
    found = []
    start = 0  # of the rest
    for row in range(1, len(path)):
        # Against the mean of the whole rest, noise counts for less, and a slow push shows too.
        place = path[start:row].mean(0)
        if np.linalg.norm(path[row] - place) <= tolerance:
            continue
        # Noise now and then passes the tolerance, but leaves the object where it was.
        if np.linalg.norm(path[row : row + _LAG].mean(0) - place) > tolerance:
            if row - start > _REST_STEPS:
                found.append(row)
            start = row
    return found


def travel(path: np.ndarray) -> float:
    """The furthest that a path gets from its start."""
    return float(np.linalg.norm(path - path[0], axis=1).max())
