"""A sampler that favours the episodes that moved their goal, since hindsight learns most from those."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import NUMERIC_GOALS, idle_if
from her.agents.hindsight.settings import HindsightSettings
from her.calibrate.probe import Measurements
from her.envs.task import Task
from her.replay.view import Replay, Sampler
from her.settings.fields import setting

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
        travel = self.score(replay, steps)
        # Each entry is set against its own mean, so a rare direction, such as up, counts for more.
        scores = (travel / np.maximum(travel.mean((0, 1)), 1e-30)).max(2)
        if fraction := self.redraws % 1:
            scores[-1, rng.random(count) >= fraction] = -1
        return steps[scores.argmax(0), np.arange(count)]


class Moved(Aid):
    SWITCH = "moved_redraws"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        moved_redraws: float = setting(
            0.0,
            "further steps drawn for each sample; the one whose episode moved the goal most is kept",
            low=0,
            high=100,
            measured=True,
            needs=(NUMERIC_GOALS, idle_if(lambda settings: settings.sampler, "your sampler chooses the steps")),
        )

    @classmethod
    def from_task(cls, task: Task) -> dict[str, Any]:
        return {"moved_redraws": 3} if task.recorded else {}

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"moved_redraws": float(round(found.rest_share))}

    def wrap_sampler(self, sampler: Sampler) -> Sampler:
        return MovedSampler(self.setup.settings.moved_redraws, lambda replay, steps: replay.derived(self.travel, steps))

    def travel(self, observations: np.ndarray, achieved: np.ndarray) -> np.ndarray:
        """How far an episode's achieved goal got from its start, along each entry."""
        goal, length = self.setup.goal, self.setup.settings.length_scale
        furthest = np.abs(goal.counted(achieved) - goal.counted(achieved[:1])).max(0)
        if goal.parts > 1:
            # Such an episode is several tasks long, so each step is judged by its own stretch of it.
            time = np.arange(len(achieved) - 1)[:, None]
            stretch = achieved[(time + np.arange(-_STRETCH // 3, _STRETCH)).clip(_SETTLING).clip(max=len(time))]
            furthest = goal.split(np.ptp(stretch, axis=1)).max(1)
        return np.minimum(furthest, _AMPLE * length) * (furthest > _NEGLIGIBLE * length)
