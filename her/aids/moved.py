"""A sampler that favours the episodes that moved their goal, since hindsight learns most from those."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from her.agents.hindsight.settings import HindsightSettings
from her.replay.view import Replay

# In length scales. Beyond the second all count alike, or an object that was flung away would count most.
_NEGLIGIBLE, _AMPLE = 0.5, 2.5
_STRETCH = 12  # steps
_SETTLING = 3  # steps, in which an object may drop into place


class MovedSampler(NamedTuple):
    redraws: float  # a fraction is the chance of one more
    score: Callable[[Replay, np.ndarray], np.ndarray]  # for steps [...], how far each moved the goal [..., entries]

    def __call__(self, replay: Replay, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws several steps for each sample, and keeps the one with the highest score."""
        steps = rng.integers(0, len(replay), (1 + int(np.ceil(self.redraws)), count))
        if len(steps) == 1:
            return steps[0]
        travel = self.score(replay, steps)
        # Each entry is set against its own mean, so a rare direction, such as up, counts for more.
        scores = (travel / np.maximum(travel.mean((0, 1)), 1e-30)).max(2)
        if fraction := self.redraws % 1:
            scores[-1, rng.random(count) >= fraction] = -1
        return steps[scores.argmax(0), np.arange(count)]


class Travel:
    """How far an episode's achieved goal got from its start, along each entry."""

    def __init__(self, settings: HindsightSettings) -> None:
        self._settings = settings

    def of_steps(self, replay: Replay, steps: np.ndarray) -> np.ndarray:
        return replay.derived(self._of_episode, steps)

    def _of_episode(self, observations: np.ndarray, achieved: np.ndarray) -> np.ndarray:
        settings = self._settings
        length = settings.length_scale
        furthest = np.abs(achieved - achieved[0]).max(0)[settings.goal_entries(achieved.shape[1])]
        if settings.goal_parts > 1:
            # Such an episode is several tasks long, so each step is judged by its own stretch of it.
            time = np.arange(len(achieved) - 1)[:, None]
            stretch = achieved[(time + np.arange(-_STRETCH // 3, _STRETCH)).clip(_SETTLING).clip(max=len(time))]
            furthest = np.ptp(stretch, axis=1).reshape(len(time), settings.goal_parts, -1).max(1)
        return np.minimum(furthest, _AMPLE * length) * (furthest > _NEGLIGIBLE * length)
