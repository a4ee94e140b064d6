"""Turns the hand about the vertical, so that its fingers meet an object where that is narrowest."""

import numpy as np

from her.arms.task.goals import wrapped
from her.arms.task.layout import Layout
from her.goals.rotations import matrices

_CENTRING = 0.3  # of two grips that are about as near, the one nearer to the ready pose wins
_NEVER = 100.0


def meeting_turns(layout: Layout, yaws: np.ndarray, poses: np.ndarray, effector: np.ndarray) -> np.ndarray:
    """[n]: the changes of the wrists' `yaws` that square them to the nearest object that has a goal."""
    wrist, things = layout.wrist, layout.things
    assert wrist
    turns, nearest = np.zeros(len(yaws)), np.full(len(yaws), np.inf)
    for name in layout.parts:
        pose = poses[:, things.index(name)]
        gaps = np.linalg.norm(pose[:, :3] - effector, axis=1)
        own = np.zeros(len(yaws))
        if grips := wrist.grips.get(name):
            x, y, z = np.moveaxis(matrices(pose[:, 3:]) @ np.transpose(grips), 1, 0)
            options = wrapped(np.arctan2(y, x) - wrist.across, np.pi)[:, :, None] + np.pi * np.arange(-1, 2)
            beyond = np.abs(options - options.clip(*wrist.limits))
            costs = np.abs(options - yaws[:, None, None]) + _CENTRING * np.abs(options) + 10 * beyond
            costs += _NEVER * (np.abs(z) > 0.7)[:, :, None]  # a grip that points up, as the object has tipped over
            own = options.reshape(len(yaws), -1)[np.arange(len(yaws)), costs.reshape(len(yaws), -1).argmin(1)] - yaws
        turns, nearest = np.where(gaps < nearest, own, turns), np.minimum(gaps, nearest)
    return turns
