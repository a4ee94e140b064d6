"""Finds where an object must be between the fingers, by trying scripted grasps in simulation."""

import itertools

import numpy as np

from her.arms.task.scene import Scene
from her.arms.task.simulator import ArmSimulator

_SIDEWAYS = np.linspace(-0.75, 0.75, 7)  # in object sizes
_LIFT = 2.0
_PHASE_SECONDS = 0.6


def grasp_offset(scene: Scene) -> np.ndarray | None:
    """From the effector to the middle of the places where it lifts the first object, in the effector's own frame."""
    size = scene.size
    shifts = size * np.array([[x, y, 0] for x, y in itertools.product(_SIDEWAYS, _SIDEWAYS) if 0 in (x, y)])
    simulator = ArmSimulator(scene, len(shifts))
    rows = np.arange(len(shifts))
    seen = simulator.reset([0] * len(shifts))
    start = seen["achieved_goal"][:, :3].copy()
    for height, grip in ((_LIFT, 1), (_LIFT, 1), (0, 1), (0, -1), (_LIFT, -1), (_LIFT, -1)):
        for _ in range(round(_PHASE_SECONDS / scene.task.period)):
            gaps = start - shifts + np.array([0, 0, height * size]) - seen["observation"][:, :3]
            moves = 0.3 * gaps / (scene.task.speed * scene.task.period)
            seen = simulator.step(np.column_stack([moves, np.full(len(rows), grip)]), rows).observations
    lifted = seen["achieved_goal"][:, 2] - start[:, 2] > size * _LIFT / 2
    if not lifted.any():
        return None
    axes = scene.anatomy.chain.linearised(np.array([scene.layout.ready]))[1][0]
    return (shifts[lifted].min(0) + shifts[lifted].max(0)) / 2 @ axes
