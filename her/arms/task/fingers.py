"""Moves a gripper's target, and feels from its joint whether it holds something."""

import numpy as np

from her.arms.task.layout import Layout

_TRAVEL_PERIODS = 3  # from open to closed
_PRESSING, _STALLED = 0.05, 0.025  # shares of that travel: the target's lead, and the fingers' move in a period
_STALL_SECONDS = 0.15  # longer than a servo takes to answer
_FIRM_SECONDS = 0.1  # longer than a finger that meets an object takes to push it across
_LETTING_GO = 0.3  # a smaller action keeps a grip


class Fingers:
    """Openings run from 0 to 1. Each array has one entry for each robot."""

    def __init__(self, layout: Layout, width: int) -> None:
        self._layout = layout
        self.asked, self._measured, self._least = np.zeros((3, width))  # the last is the least that may be sent
        self._pressed = np.zeros(width)  # seconds for which they have been asked to close further
        self._stalled = np.zeros(width)  # and for which they have hardly done so
        self.gripping = np.zeros(width, bool)

    def opening(self, readings: np.ndarray) -> np.ndarray:
        """[n, 1 or 0], from its joint's readings."""
        closed, opened = self._layout.gripper.positions if self._layout.gripper else (0, 1)
        return (readings - closed) / (opened - closed)

    def begin(self, rows: np.ndarray, readings: np.ndarray) -> None:
        self.asked[rows] = self.opening(readings)[:, 0].clip(0, 1)
        self._least[rows] = self._pressed[rows] = self._stalled[rows] = self.gripping[rows] = False

    def feel(self, rows: np.ndarray, readings: np.ndarray) -> None:
        """Fingers that have stalled on their way shut grip something. Their target then stays near, to spare it."""
        assert self._layout.gripper
        opening = self.opening(readings)[:, 0]
        period, lead = self._layout.period, opening.clip(max=1) - self.asked[rows]
        pressed = (self._pressed[rows] + period) * (lead > _PRESSING)
        self._stalled[rows] = stalled = (self._stalled[rows] + period) * (self._measured[rows] - opening < _STALLED)
        gripping = (pressed > _STALL_SECONDS - 1e-9) & (stalled > _FIRM_SECONDS - 1e-9)
        least = np.minimum(opening - self._layout.gripper.squeeze, np.where(self.gripping[rows], self._least[rows], 1))
        self._least[rows], self._pressed[rows] = gripping * least.clip(0), pressed
        self.gripping[rows], self._measured[rows] = gripping, opening

    def closing(self, rows: np.ndarray) -> np.ndarray:
        return (self._pressed[rows] > 0) & ~self.gripping[rows]

    def targets(self, rows: np.ndarray, actions: np.ndarray, still: np.ndarray) -> np.ndarray:
        """[n, the gripper's actuators], for its actions [n]."""
        assert self._layout.gripper
        wanted = (actions.clip(-1, 1) + 1) / 2 * ~(self.gripping[rows] & (actions < _LETTING_GO))
        self.asked[rows] += (wanted - self.asked[rows]).clip(-1 / _TRAVEL_PERIODS, 1 / _TRAVEL_PERIODS) * ~still
        closed, opened = np.array([*self._layout.gripper.ends.values()]).T
        return closed + (opened - closed) * self.asked[rows].clip(self._least[rows], 1)[:, None]
