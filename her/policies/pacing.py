"""Holds a control loop to the period that its policy was trained at."""

from collections.abc import Callable
from typing import Self


class Pace:
    """An endless iterator: each turn begins one period after the last. It gives how late the turn is, in seconds."""

    def __init__(self, period: float, clock: Callable[[], float], sleep: Callable[[float], object]) -> None:
        self.period = period
        self.overruns = 0  # the turns that took longer than the period
        self.worst = 0.0  # the most that one did, in seconds
        self._clock = clock
        self._sleep = sleep
        self._due: float | None = None

    def __iter__(self) -> Self:
        """A new loop starts at once, so a pause between episodes is no overrun."""
        self._due = None
        return self

    def __next__(self) -> float:
        now = self._clock()
        due = now if self._due is None else self._due
        late = max(now - due, 0.0)
        if late:
            self.overruns += 1
            self.worst = max(self.worst, late)
        elif due > now:
            self._sleep(due - now)
        # Counted from when it was due, so that oversleeping does not add up. Lost time is not made up with short steps.
        self._due = due + late + self.period
        return late
