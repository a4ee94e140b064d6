"""From an observation and a goal to a network's input. The same code takes NumPy arrays and tensors."""

from dataclasses import dataclass
from typing import Any, Literal

GoalInput = Literal["none", "difference", "pose"]


@dataclass(frozen=True)
class InputRecipe:
    goal_input: GoalInput
    observation_clip: float | None
    normalised_clip: float

    def width(self, observation: int, goal: int) -> int:
        return observation + goal * (1 if self.goal_input == "none" else 2)

    def features(self, xp: Any, observation: Any, achieved: Any, goal: Any) -> Any:
        """[n, width], before normalisation. `xp` is numpy or torch."""
        parts = [observation, goal]
        if self.goal_input == "difference":
            parts.append(goal - achieved)
        elif self.goal_input == "pose":
            parts += [goal[:, :3] - achieved[:, :3], rotation_between(xp, achieved[:, 3:], goal[:, 3:])]
        features = xp.concatenate(parts, axis=1)
        limit = self.observation_clip
        return features if limit is None else xp.clip(features, -limit, limit, out=features)

    def normalise_(self, xp: Any, features: Any, mean: Any, std: Any) -> Any:
        features -= mean
        features /= std
        return xp.clip(features, -self.normalised_clip, self.normalised_clip, out=features)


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
