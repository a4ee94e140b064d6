"""Reach-first where no columns of the observation are the effector.

Two linear fits are kept up to date. The first predicts an action from the change that it made to the
observation. That gives a read-out of the robot's position, counted in steps of action. The second predicts
that position at the moments of contact from where the object is.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from her.agents.hindsight.aid import Setup
from her.agents.hindsight.explorers import Moment
from her.aids.reach_first import ReachFirst
from her.arrays import like
from her.calibrate.motion import contacts, flat
from her.calibrate.probe import Measurements
from her.envs.rollout import Episode, held_random

_FEWEST_CONTACTS = 3
_SMALLEST_UNIT = 1.5  # steps
_RIDGE = 1e-2  # as a share of each column's variance
_STEERABLE = 0.3  # the share of an action's variance that the read-out must explain
_JITTER = 1e-5  # as a share of the largest change of any column
_STRIDE = 2  # steps; a longer one leans less on velocities


class LearntEffector(ReachFirst):
    SWITCH = "learns_effector"
    SAVED = ("steps", "contacts")

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        learnt = found.has_object and not (found.effector or found.objects or found.has_images)
        # Without an effector to take the offset to the object from, whitening is what brings that offset out.
        return {"whiten": learnt} | ({"effector": "learnt"} if learnt else {})

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._observation, self._actions = setup.columns.observation.stop, setup.task.action_spec.size
        self._goal = setup.goal.point_size
        self.inputs = self._actions + 1
        # Sums of outer products, of [change, action] and of [1, achieved goal, observation].
        self.steps = np.zeros((self._observation + self._actions,) * 2)
        self.contacts = np.zeros((1 + self._goal + self._observation,) * 2)
        self._wander: Callable[[int], np.ndarray] | None = None  # for this cycle
        self._fit()

    def take_over(self, moment: Moment, rng: np.random.Generator) -> np.ndarray | None:
        """Until the object has been touched a new policy has nothing to go by, and wandering touches it sooner."""
        settings = self.setup.settings
        if self.ready or settings.init_from or settings.demos or settings.explorer:
            return None
        self._wander = self._wander or held_random(self._actions, rng)
        return self._wander(len(moment.episodes))

    def guide(self, inputs: np.ndarray, moment: Moment, rng: np.random.Generator) -> None:
        if self.ready:
            super().guide(inputs, moment, rng)

    def observe(self, episodes: Sequence[Episode]) -> None:
        self._wander = None
        steps = np.zeros_like(self.steps)
        touches = np.zeros_like(self.contacts)
        for episode in episodes:
            seen = flat(episode, "observation")
            achieved = self.setup.goal.as_point(flat(episode, "achieved_goal"))
            total = np.cumsum(episode.actions.reshape(len(episode), -1), 0, np.float64)
            total = np.pad(total, [(1 + self.setup.settings.past_actions, 0), (0, 0)])[: len(seen)]
            both = np.concatenate([seen, total], 1)
            rows = both[_STRIDE:] - both[:-_STRIDE]
            steps += rows.T @ rows
            for row in contacts(achieved, self.setup.settings.rest_tolerance)[:1]:
                moment = np.concatenate([[1], achieved[row], seen[row]])
                touches += np.outer(moment, moment)
        for steps_share, touches_share in self.setup.world.allgather((steps, touches)):
            self.steps = self.steps + steps_share
            self.contacts = self.contacts + touches_share
        self._fit()

    def position(self, observation: Any) -> Any:
        return observation @ like(observation, self._read_out)

    def target(self, achieved: Any) -> Any:
        return (achieved - like(achieved, self._mean_achieved)) @ like(achieved, self._slope) + like(
            achieved, self._mean_position
        )

    def restored(self) -> None:
        self._fit()

    def _fit(self) -> None:
        count = self.contacts[0, 0]
        width = self._observation
        changes = self.steps[:width, :width]
        cross = self.steps[:width, width:]
        actions = self.steps[width:, width:]
        spread = np.sqrt(np.diag(changes))
        # A column that only jitters would get a huge weight, which overflows when it first really moves.
        spread[spread <= _JITTER * spread.max(initial=0)] = np.inf
        correlations = changes / np.outer(spread, spread) + _RIDGE * np.eye(width)
        read_out = np.linalg.solve(correlations, cross / spread[:, None]) / spread[:, None]
        steerable = (read_out * cross).sum(0) > _STEERABLE * np.diag(actions)
        self._read_out = read_out * steerable
        self.ready = bool(count >= _FEWEST_CONTACTS and steerable.any())

        mean = self.contacts[0, 1:] / max(count, 1)
        scatter = self.contacts[1:, 1:] - count * np.outer(mean, mean)
        goal = slice(self._goal)
        seen = slice(self._goal, None)
        self._mean_achieved = mean[goal]
        self._mean_position = mean[seen] @ self._read_out
        with_position = scatter[goal, seen] @ self._read_out
        # Along an axis on which the contacts hardly differ, the slope stays near 0.
        self._slope = np.linalg.solve(
            scatter[goal, goal] + self.setup.settings.length_scale**2 * np.eye(self._goal), with_position
        )
        unexplained = np.trace(self._read_out.T @ scatter[seen, seen] @ self._read_out - self._slope.T @ with_position)
        # Contacts scatter around the object by about its size.
        self.unit = self.far = max(float(np.sqrt(max(unexplained, 0) / max(count, 1))), _SMALLEST_UNIT)
