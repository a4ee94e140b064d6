"""Judges the steps whose reward is not what `compute_reward` gives.

Such a difference is harmless if no goal would change it, as with a crash penalty: it is kept when a step gets
a new goal. One that depends on the goal would make relabelled rewards wrong.
"""

from typing import Any, NamedTuple

import numpy as np

_FEWEST_EPISODES = 20
_FEWEST_DIFFERENCES = 10
# The check ends after this many. Under a skilled policy, even a cost that ignores the goal correlates with it.
_ENOUGH_DIFFERENCES = 300
_MOST_EXPLAINED = 0.6  # the share of the differences' variance that the goal may seem to explain


class Comparison(NamedTuple):
    """One episode. Each array is [T]."""

    computed: np.ndarray  # compute_reward's value
    difference: np.ndarray  # step's reward less that; 0 where noise on the achieved goal explains it
    noisy: np.ndarray  # whether noise explains the difference
    at_goal: np.ndarray  # by the success flag or by either reward
    distance: np.ndarray
    progress: np.ndarray


class Mismatches:
    def __init__(self, findings: dict[str, Any]) -> None:
        self.seen = False
        self._findings = findings
        self._episodes = self._differences = self._odd_hits = self._usual_hits = 0
        self._rows: list[np.ndarray] = []

    def extra_rewards(self, steps: Comparison) -> np.ndarray:
        """Takes in an episode, and returns the part of each reward that does not depend on the goal."""
        found = self._findings
        away = steps.difference[~steps.at_goal]
        found["extra_below"] = float(np.max(-away, initial=found["extra_below"]))
        found["extra_above"] = float(np.max(away, initial=found["extra_above"]))
        found["noisy"] |= bool(steps.noisy.any())
        odd = steps.at_goal & ~steps.noisy & self.unusual(steps.difference)
        self._odd_hits += int(odd.sum())
        self._usual_hits += int((steps.at_goal & ~steps.noisy & ~odd).sum())
        self._episodes += 1
        self._differences += int(np.count_nonzero(steps.difference))
        self.seen |= bool(steps.difference.any() or steps.noisy.any())
        if not found["extra_checked"] and (steps.difference.any() or len(self._rows) < 10 * _FEWEST_EPISODES):
            self._rows.append(np.stack([steps.difference, steps.computed, steps.distance, steps.progress], 1))
        return np.where(odd, 0, steps.difference)

    def unusual(self, difference: np.ndarray) -> np.ndarray:
        """Where differences are unlike any that were seen away from the goal."""
        low = -self._findings["extra_below"]
        high = self._findings["extra_above"]
        if low > high:
            return difference != 0
        margin = (high - low) / 2 + 1e-4 * max(-low, high)
        return (difference < low - margin) | (difference > high + margin)

    def depend_on_goal(self) -> bool:
        if self._odd_hits > max(self._usual_hits, 1):
            return True
        if self._findings["extra_checked"] or self._episodes < _FEWEST_EPISODES:
            return False
        if self._differences < _FEWEST_DIFFERENCES:
            return False
        rows = np.concatenate(self._rows)
        varies = rows.std(0) > 1e-4 * np.abs(rows).mean(0)
        if not varies[0]:
            # Until some step reaches its goal, a constant difference could also be a rescaled sparse reward.
            suspect = not varies[1]
        else:
            difference, *features = ((rows - rows.mean(0))[:, varies] / rows.std(0)[varies]).T
            goal = np.stack([np.zeros_like(difference), *features], 1)
            suspect = (goal @ np.linalg.lstsq(goal, difference, rcond=1e-6)[0]).var() > _MOST_EXPLAINED
        if not suspect and self._differences >= _ENOUGH_DIFFERENCES:
            self._findings["extra_checked"] = True
            self._rows.clear()
        return bool(suspect)
