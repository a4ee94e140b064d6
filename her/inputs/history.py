"""The recent past that a policy needs when actions come late, or when a reading lacks a velocity."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from her.arrays import float32, library
from her.goals.point import Reading
from her.inputs.input import Input


@dataclass(frozen=True)
class History(Input, stored_as="history"):
    """A reading is an observation and its achieved goal. The history is the latest changes of the reading, and then
    the latest actions in [-1, 1], each newest first. Whatever lies before the episode's start is 0.

    Between two steps a policy keeps one row of memory: a 1 once it has acted, its last reading, and its history.
    """

    reads = ("history",)
    past_readings: int
    past_actions: int
    reading_size: int
    action_size: int

    @property
    def changes_width(self) -> int:
        return self.past_readings * self.reading_size

    @property
    def width(self) -> int:
        return self.changes_width + self.past_actions * self.action_size

    @property
    def memory_size(self) -> int:
        return 1 + self.reading_size + self.width

    @property
    def units(self) -> list[str]:
        return ["observation"] * self.changes_width + ["none"] * (self.width - self.changes_width)

    def compute(self, xp: Any, reading: Reading) -> Any:
        return reading.history

    def of_episode(self, readings: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The history [n, width] at each of an episode's first n readings, given the actions between them."""
        count = len(readings)
        parts = [np.zeros((count, 0), np.float32)]
        for values, depth in ((np.diff(readings, axis=0), self.past_readings), (actions, self.past_actions)):
            parts += [np.pad(values, [(lag, 0), (0, 0)])[:count] for lag in range(1, depth + 1)]
        return np.concatenate(parts, 1, dtype=np.float32)

    def recall(self, memory: Any, reading: Any) -> Any:
        """The history [n, width] at a new reading."""
        xp, start, width = library(memory), 1 + self.reading_size, self.changes_width
        changes = xp.concatenate([memory[:, :1] * (reading - memory[:, 1:start]), memory[:, start:]], axis=1)
        return xp.concatenate([changes[:, :width], memory[:, start + width :]], axis=1)

    def remember(self, history: Any, reading: Any, action: Any) -> Any:
        """The memory [n, memory_size] once this action has been taken."""
        xp, width = library(history), self.changes_width
        parts = xp.ones_like(reading[:, :1]), reading, history[:, :width], float32(action), history[:, width:]
        return xp.concatenate(parts, axis=1)[:, : self.memory_size]
