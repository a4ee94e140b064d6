"""How the readings answer the actions: which columns follow them, how late, and whether one reading is enough."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from her.calibrate.motion import flat
from her.envs.rollout import Episode

LONGEST_DELAY = 8  # steps
_MOST_COLUMNS = 24
_STEPS_FOR_EACH_WEIGHT = 5
_PREDICTABLE = 0.4  # the share of a column's change that the actions must explain
_MATTERS = 0.08  # the share of those changes that a part of the past must explain, to be worth remembering


class Response(NamedTuple):
    driven: np.ndarray  # for each of the observation's columns: the share of its change that the actions explain
    delay: int  # the past actions that still bear on the next reading
    past_readings: int  # and the past readings that do


def measure_response(episodes: Sequence[Episode]) -> Response:
    """Fits each next change of the readings, linearly, with more and with less of the past."""
    readings = [np.concatenate([flat(one, "observation"), flat(one, "achieved_goal")], 1) for one in episodes]
    width = flat(episodes[0], "observation").shape[1]
    changes = np.concatenate([np.diff(path, axis=0) for path in readings])
    actions = [one.actions.reshape(len(one), -1).astype(np.float64) for one in episodes]
    weights = len(changes) // _STEPS_FOR_EACH_WEIGHT
    deepest = min(LONGEST_DELAY, weights // (2 * actions[0].shape[1]) - 1, max(map(len, episodes)) - 1)
    lagged = [delayed(actions, lag) for lag in range(max(deepest, 0) + 1)]
    driven = 1 - unexplained(changes, lagged)
    columns = np.argsort(-driven, kind="stable")[: min(_MOST_COLUMNS, weights // 6)]
    targets = changes[:, columns[driven[columns] > _PREDICTABLE]]
    if deepest < 1 or not targets.size:
        return Response(driven[:width], 0, 0)

    now = np.concatenate([path[:-1, columns] for path in readings])
    before = delayed([np.diff(path[:, columns], axis=0) for path in readings], 1)
    # The last change stands in for a velocity, so that a robot's inertia is not taken for a delay.
    errors = [unexplained(targets, [now, before, *lagged[: lag + 1]]).mean() for lag in range(deepest + 1)]
    delay = next(lag for lag, error in enumerate(errors) if error <= errors[-1] + _MATTERS)
    without = unexplained(targets, [now, *lagged[: delay + 1]]).mean()
    return Response(driven[:width], delay, int(without > errors[delay] + _MATTERS))


def delayed(series: Sequence[np.ndarray], lag: int) -> np.ndarray:
    """The episodes' rows, end to end, each replaced by the one `lag` steps before it, or by zeros."""
    return np.concatenate([np.pad(rows, [(lag, 0), (0, 0)])[: len(rows)] for rows in series])


def unexplained(targets: np.ndarray, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """The share of each column's variance that a linear fit leaves, allowing for what it explains by chance."""
    x, y = (_standardised(rows) for rows in (np.concatenate(inputs, 1), targets))
    weights, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-4)
    left = np.square(y - x @ weights).sum(0) / max(len(y) - rank - 1, 1)
    return np.where(y.any(0), left, 1).clip(0, 1)


def _standardised(rows: np.ndarray) -> np.ndarray:
    spread = rows.std(0)
    varies = spread > 1e-9 * np.abs(rows).max(0)
    return (rows - rows.mean(0)) * varies / np.where(varies, spread, 1)
