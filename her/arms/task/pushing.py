"""How a gentle hand pushes one object over a clear table: low, so that it tips nothing over, and always near."""

import itertools
from typing import Any

import mujoco
import numpy as np

from her.arms.model.kinematics import shortened
from her.arms.task.layout import Layout

_HOVER = 0.2  # of the object's height, so that it clears its table
_FLAT = 0.1  # likewise; starts and goals that differ by less in height lie on one surface
_LANDING = 0.15  # seconds in which the hand halves its height. A soft arm that comes down faster swings into the table.


def is_clear(model: Any, positions: np.ndarray, body: int, box: np.ndarray, places: np.ndarray) -> bool:
    """Whether a free body with this bounding box can lie anywhere between these places, and touch nothing."""
    data, sides, low, high = mujoco.MjData(model), np.ptp(box, axis=0), places.min(0), places.max(0)
    if high[2] - low[2] > _FLAT * sides[2]:
        return False
    data.qpos, start = positions, model.jnt_qposadr[model.body_jntadr[body]]
    counts = np.minimum(2 + (high - low)[:2] / sides[:2].min(), 40).astype(int)
    for x, y in itertools.product(*map(np.linspace, low[:2], high[:2], counts)):
        data.qpos[start : start + 3] = x, y, high[2] + _HOVER * sides[2]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if (model.body_rootid[model.geom_bodyid[data.contact.geom]] == body).any():
            return False
    return True


def clear_radius(layout: Layout) -> float:
    """How far the effector must be from the object's middle, to pass it however that is turned."""
    (hull,) = layout.hulls.values()
    return float(np.linalg.norm(np.array(hull)[:, :2], axis=1).max() + layout.tip[1])


class LevelMoves:
    def __init__(self, layout: Layout) -> None:
        (hull,) = layout.hulls.values()
        self._radius, self._step = clear_radius(layout), layout.speed * layout.period
        self._down = np.ptp(np.array(hull)[:, 2]) / 2
        self._landing = 1 - 0.5 ** (layout.period / _LANDING)

    def __call__(self, actions: np.ndarray, away: np.ndarray, height: np.ndarray) -> np.ndarray:
        """[n, 3], for actions [n, 2]. The effector is `away` [n, 2] from the object, and the hand this high.

        A high hand first comes down beside the object. One that is more than a step clear of it is drawn back.
        """
        gaps = np.linalg.norm(away, axis=1, keepdims=True).clip(1e-9)
        high, outward = height[:, None] > self._down, away / gaps
        over = high & (gaps < self._radius)
        pull = ((gaps - self._radius) / self._step - 1).clip(0, 2)
        down = (self._landing * height[:, None] / self._step).clip(0, 1) * ~over
        return np.hstack([np.where(over, outward, shortened(actions * ~high - pull * outward, 1)), -down])
