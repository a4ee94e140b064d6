"""Whether a goal holds the positions of several objects, and which columns of the observation belong to each."""

from collections.abc import Sequence

import numpy as np

from her.arrays import lengths
from her.calibrate.effector import Candidate
from her.calibrate.motion import contacts, flat
from her.envs.rollout import Episode
from her.goals.point import from_effector

MOST_OBJECTS = 8
_FEWEST_CONTACTS = 2
_NEAR = 0.65  # an effector's distance at contact, as a share of its usual one
_AROUND = 3  # steps


def possible_counts(goal_width: int, effector: Candidate) -> list[int]:
    """The numbers of positions, above one, that a goal of this width could hold."""
    sizes = sorted({len(effector), 3})
    return [goal_width // size for size in sizes if goal_width % size == 0 and 1 < goal_width // size <= MOST_OBJECTS]


def lone_contacts(episodes: Sequence[Episode], effector: Candidate, count: int, tolerance: float) -> list[np.ndarray]:
    """For each part, its distances from the effector whenever it began to move while all the others rested."""
    gaps: list[list[float]] = [[] for _ in range(count)]
    for episode in episodes:
        places = flat(episode, "achieved_goal").reshape(len(episode) + 1, count, -1)
        distances = _distances(episode, effector, count)
        for part, own in enumerate(gaps):
            for row in contacts(places[:, part], tolerance):
                moved = np.linalg.norm(places[min(row + _AROUND, len(episode))] - places[row - 1], axis=1) > tolerance
                if not np.delete(moved, part).any():
                    own.append(distances[row, part])
    return list(map(np.array, gaps))


def are_objects(gaps: Sequence[np.ndarray], episodes: Sequence[Episode], effector: Candidate) -> bool:
    """An object moves by itself when the effector comes near. An orientation or a velocity does not."""
    usual = np.median([_distances(episode, effector, len(gaps))[0] for episode in episodes], 0)
    return all(
        len(own) >= _FEWEST_CONTACTS and np.median(own) < _NEAR * far for own, far in zip(gaps, usual, strict=True)
    )


def object_columns(episodes: Sequence[Episode], count: int, tolerance: float) -> list[int]:
    """Each object's columns in turn, if the observation repeats their positions at even intervals."""
    observations, achieved = (
        np.concatenate([flat(episode, key) for episode in episodes]) for key in ("observation", "achieved_goal")
    )
    firsts = achieved[:, :: achieved.shape[1] // count]
    errors = np.abs(observations[:, None] - firsts[:, :, None]).mean(0)
    starts = errors.argmin(1)
    strides = set(np.diff(starts).tolist())
    stride = strides.pop()
    if errors.min(1).max() > tolerance or strides or stride < 1 or starts[-1] + stride > observations.shape[1]:
        return []
    return list(range(starts[0], starts[-1] + stride))


def _distances(episode: Episode, effector: Candidate, count: int) -> np.ndarray:
    """[T + 1, count]."""
    places = flat(episode, "achieved_goal").reshape(len(episode) + 1, count, -1)
    return lengths(from_effector(flat(episode, "observation"), effector, places))
