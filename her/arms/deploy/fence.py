"""Keeps the effector's target in the workspace.

`Control` aims there, but its one step of inverse kinematics can miss, most of all under joint control or when a joint
is blocked. A simulator can afford that, and a robot cannot.
"""

import numpy as np

from her.arms.task.control import Control

_GIVE = 0.005  # metres by which a target may be outside
_SPEED_GIVE = 1.02  # a straight step of the joints is a slightly curved one of the effector
_CORRECTIONS = 3
_SHARES = (1, 1 / 2, 1 / 4, 1 / 8)


def fenced(control: Control, rows: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """One robot's next `joints` if they are safe, or else a step along the fence, a step inwards, or no step."""
    chain, before = control.chain, control.commanded[rows]
    point = chain.positions(before)
    low, high = control.layout.workspace

    def outside(place: np.ndarray) -> np.ndarray:
        return np.abs(place - place.clip(low, high))

    def is_safe(place: np.ndarray) -> bool:
        old, new = outside(point), outside(place)
        inwards = old.max() <= _GIVE or np.linalg.norm(new) < np.linalg.norm(old)
        slow = np.abs(place - point).max() <= _SPEED_GIVE * control.effector_step
        return bool(inwards and slow and (new <= np.maximum(old, _GIVE)).all())

    if is_safe(place := chain.positions(joints)):
        return joints
    for guess, wanted in ((joints, place), (before, point)):
        for _ in range(_CORRECTIONS):
            guess = chain.step_to(guess, control.next_point(point, wanted), most=control.joint_step)
        step = control.limited(rows, point, guess) - before
        for share in _SHARES:
            if is_safe(chain.positions(candidate := (before + share * step).clip(chain.low, chain.high))):
                return candidate
    return before
