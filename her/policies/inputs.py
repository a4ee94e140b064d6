"""From an observation and a goal to a network's input. The same code takes NumPy arrays and tensors."""

import math
from dataclasses import dataclass
from typing import Any, Literal

GoalInput = Literal["none", "difference", "relative", "pose", "rotation"]
TINY = 1e-9  # a whole turn has no axis


@dataclass(frozen=True)
class InputRecipe:
    goal_input: GoalInput
    observation_clip: float | None
    normalised_clip: float
    max_turn: float | None = None  # radians

    def width(self, observation: int, goal: int) -> int:
        widths = {"none": goal, "relative": goal, "rotation": 4}
        return observation + widths.get(self.goal_input, 2 * goal)

    def features(self, xp: Any, observation: Any, achieved: Any, goal: Any, acting: bool = False) -> Any:
        """[n, width], before normalisation. `xp` is numpy or torch."""
        parts = [observation, goal]
        if self.goal_input == "difference":
            parts.append(goal - achieved)
        elif self.goal_input == "relative":
            parts = [observation, goal - achieved]
        elif self.goal_input == "rotation":
            turn = rotation_between(xp, achieved[:, 3:], goal[:, 3:])
            # Learning sees the whole turn, because that is what the reward is paid for.
            parts = [observation, shortened(xp, turn, self.max_turn) if acting and self.max_turn else turn]
        elif self.goal_input == "pose":
            parts += [goal[:, :3] - achieved[:, :3], rotation_between(xp, achieved[:, 3:], goal[:, 3:])]
        features = xp.concatenate(parts, axis=1)
        limit = self.observation_clip
        return features if limit is None else xp.clip(features, -limit, limit, out=features)

    def normalise_(self, xp: Any, features: Any, mean: Any, std: Any, whitening: Any = None) -> Any:
        features -= mean
        features /= std
        if whitening is not None:
            features[:, : len(whitening)] = features[:, : len(whitening)] @ whitening
        return xp.clip(features, -self.normalised_clip, self.normalised_clip, out=features)


def shortened(xp: Any, turns: Any, angle: float) -> Any:
    """The quaternions [n, 4] about the same axes, by no more than this angle."""
    w = turns[:, :1]
    vector = turns[:, 1:]
    length = xp.sqrt((vector * vector).sum(1)[:, None]) + TINY
    scale = xp.where(w < math.cos(angle / 2), math.sin(angle / 2) / length, 1)
    return xp.concatenate([xp.clip(w, math.cos(angle / 2), None), scale * vector], axis=1)


def rotation_between(xp: Any, start: Any, end: Any) -> Any:
    """The quaternions [n, 4] (w first) that turn `start` into `end`: end * conjugate(start)."""
    w, x, y, z = start.T
    a, b, c, d = end.T
    return xp.stack(
        [
            a * w + b * x + c * y + d * z,
            b * w - a * x + d * y - c * z,
            c * w - a * y + b * z - d * x,
            d * w - a * z + c * x - b * y,
        ],
        axis=1,
    )
