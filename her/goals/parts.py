"""A goal that holds the positions of several objects. The networks attend to one of them at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from her.arrays import library
from her.goals.point import Point, Reading


@dataclass(frozen=True)
class Parts(Point, stored_as="parts"):
    count: int = 2
    columns: Sequence[int] = ()  # of the observation: each object's in turn
    observation_size: int = 0

    @property
    def parts(self) -> int:
        return self.count

    def chosen(self, achieved: Any, desired: Any) -> Any:
        """[n, parts]: true for the part that is furthest from its goal."""
        furthest = self.split(abs(desired - achieved)).sum(2).argmax(1)
        return library(achieved).stack([furthest == part for part in range(self.parts)], 1)

    def only(self, chosen: Any, achieved: Any, goals: Any) -> Any:
        """Goals in which the chosen part goes to `goals` [n, 1 or parts, part_size], and the others stay."""
        return library(achieved).where(chosen[:, :, None], goals, self.split(achieved)).reshape(-1, self.size)

    def attended(self, achieved: Any, desired: Any) -> tuple[Any, Any]:
        chosen = self.chosen(achieved, desired)[:, :, None]
        return (self.split(achieved) * chosen).sum(1), (self.split(desired) * chosen).sum(1)

    def with_attended(self, achieved: Any, desired: Any, goals: Any) -> Any:
        return self.only(self.chosen(achieved, desired), achieved, goals[:, None])

    def shown(self, reading: Reading, past: Any = None) -> Reading:
        """Swaps the chosen object with the first, so that what is learnt on one object holds for all."""
        observation, achieved, desired, history = reading[:4]
        chosen = self.chosen(achieved, desired)
        own = np.reshape(self.columns, (self.parts, -1)).astype(int)
        in_goal = np.arange(self.size).reshape(self.parts, -1)
        achieved, desired = (self.split(_swapped(chosen, goals, in_goal)) for goals in (achieved, desired))
        if past and past.past_readings:
            in_reading = np.hstack([own, self.observation_size + in_goal])
            in_history = np.hstack([in_reading + start for start in range(0, past.changes_width, past.reading_size)])
            history = _swapped(chosen, history, in_history)
        others = [achieved[:, part] for part in range(1, self.parts)]
        observation = _swapped(chosen, observation, own) if own.size else observation
        return Reading(observation, achieved[:, 0], desired[:, 0], history, reading.acting, chosen, others)


def _swapped(chosen: Any, rows: Any, columns: np.ndarray) -> Any:
    """In each row, the first part's columns change places with the chosen part's. `columns` is [parts, k]."""
    xp, end = library(rows), int(columns.max()) + 1
    result = rows[:, :end]
    for part in range(1, len(columns)):
        order = np.arange(end)
        order[columns[[0, part]]] = columns[[part, 0]]
        result = xp.where(chosen[:, part, None], rows[:, order.tolist()], result)
    return xp.concatenate([result, rows[:, end:]], axis=1)
