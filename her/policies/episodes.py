"""Tells which rows of a policy's memory belong to episodes that have ended."""

from typing import Any

import numpy as np

from her.errors import InputError

_MARGIN = 1.5  # times the largest step seen
_NEW_GOAL = 10.0  # times the goal's largest step. A tracked goal jitters, and that makes no new one.
_FEWEST_STEPS = 3  # before an episode's own steps are a guide


def after_jumps(
    readings: np.ndarray, track: np.ndarray, trained: np.ndarray | None, goal: int
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each reading [n, width] cannot follow from the one before, and the next `track`.

    A row of `track` holds an episode's count of readings, its last reading, and each column's largest step. It starts
    as zeros. `trained` holds the largest steps in training, if they are known. The last `goal` columns are the goal.
    """
    count, last, largest = np.split(track, [1, 1 + readings.shape[1]], 1)
    steps = np.abs(readings - last) * (count > 0)
    state = readings.shape[1] - goal
    usual = largest if trained is None else np.maximum(largest, trained)
    # A new goal alone may be part of the task. With a step larger than any in the episode so far, it is a reset.
    new_goal = steps[:, state:].sum(1) > _NEW_GOAL * usual[:, state:].sum(1)
    jumped = new_goal & (steps > _MARGIN * largest)[:, :state].any(1) & (count[:, 0] > _FEWEST_STEPS)
    if trained is not None:
        # A column that never moved in training may still be noisy on a robot.
        limits = _MARGIN * trained[:state].clip(np.median(trained[:state]) or trained.max())
        jumped |= (steps[:, :state] > limits).any(1)
    going = ~jumped[:, None]
    return jumped, np.hstack([1 + going * count, readings, going * np.maximum(largest, steps)])


def selected(rows: Any, count: int) -> np.ndarray:
    """A mask [count], from a mask, a slice, or one or several row numbers."""
    index = np.arange(count)[rows] if isinstance(rows, slice) else np.ravel(rows)
    if index.dtype == bool and len(index) == count:
        return index
    numbers = index.tolist()
    fits = all(type(number) is int and -count <= number < count for number in numbers)
    if not fits or (len(numbers) == count and set(numbers) <= {0, 1} and numbers != sorted(set(numbers))):
        raise InputError(
            f"reset takes the numbers of rows from 0 to {count - 1}, or True or False for each of the {count} rows, "
            f"and not {rows!r}. If that is a mask of 0 and 1, pass np.asarray(mask, bool)."
        )
    return np.isin(np.arange(count), np.mod(numbers, count))
