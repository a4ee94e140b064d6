"""Grasp trials: until an object is often lifted, exploration now and then closes the hand on it and raises it.

Noise alone seldom keeps a gripper shut for long enough. Which actions move the effector, and which way the others
close, is measured on the episodes.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.needs import PLAY, idle_if
from her.aids.effector import Effector
from her.arrays import lengths
from her.calibrate.motion import flat
from her.calibrate.probe import Measurements
from her.envs.rollout import Episode
from her.settings.fields import setting

# Is sent each offset to the object, and answers with the effector's move and the gripper's actions.
Trial = Generator[tuple[np.ndarray, np.ndarray], np.ndarray, None]

_IN_SPACE = idle_if(lambda settings: len(settings.effector_columns) != 3, "the effector is not known along three axes")
_UP = np.array([0, 0, 1.0])
_OVER, _AROUND, _PROGRESS, _RAISED = 1.5, 0.3, 0.1, 0.5  # in length scales
_PACES = 2, 9  # steps for closing; grippers differ, so each trial draws its own
_DOUBT = 2  # steps of evidence, within which both ways of closing are still tried
_CHANCE = 0.05  # of a trial, in each step
_OFTEN = 0.7  # with this share of episodes lifting, the trials have faded out
_RECENT_EPISODES = 30
_MEASURED_STEPS = 3000  # later actions follow the policy, and so depend on each other
_STRIDE = 3  # steps, so that a late robot's response shows too
_GRIPPER = 0.25  # an action of a gripper moves the effector by less than this share of what another can
_GAIN = 0.5  # of the way to its aim, in a step


class Grasping(Aid):
    SWITCH = "tries_grasps"
    SAVED = ("products", "measured", "closing", "lifted_share")

    @dataclass(frozen=True)
    class Settings(Effector.Settings):
        grasp_trials: bool = setting(
            False,
            "while a goal lies above its object, explore by closing the hand on that and raising it",
            measured=True,
            needs=(PLAY, _IN_SPACE, idle_if(lambda settings: settings.explorer, "your explorer chooses the actions")),
        )

        @property
        def tries_grasps(self) -> bool:
            return self.grasp_trials and len(self.effector_columns) == 3 and not self.explorer

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"grasp_trials": bool(round(found.rest_share))}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._columns, self._length = setup.settings.effector_columns, setup.settings.length_scale
        size = setup.task.action_spec.size
        self.products = np.zeros((size, size + 3))  # of the actions with themselves, and with the effector's moves
        self.measured = 0  # steps
        self.closing = np.zeros(size)  # the sum of the actions with which a raised object rose further
        self.lifted_share = 0.0
        self.restored()

    def observe(self, episodes: Sequence[Episode]) -> None:
        for share in self.setup.world.allgather([self._measure(episode) for episode in episodes]):
            for steps, products, closing, lifted in share:
                if self.measured < _MEASURED_STEPS:
                    self.products, self.measured = self.products + products, self.measured + steps
                self.closing = self.closing + closing
                self.lifted_share += (lifted - self.lifted_share) / _RECENT_EPISODES
        self.restored()

    def _measure(self, episode: Episode) -> tuple[int, np.ndarray, np.ndarray, bool]:
        actions, effector = episode.actions.reshape(len(episode), -1), flat(episode, "observation")[:, self._columns]
        totals = np.cumsum(np.vstack([0 * actions[:1], actions]), 0, np.float64)
        pushes, moves = (path[_STRIDE:] - path[:-_STRIDE] for path in (totals, effector))
        places = self._places(flat(episode, "achieved_goal"))
        heights = (places - places[0])[:, :, 2]
        held = (heights > _RAISED * self._length) & (np.linalg.norm(places - effector[:, None], axis=2) < self._length)
        rising = (held[1:] & (np.diff(heights, axis=0) > 0)).any(1)
        return len(episode), pushes.T @ np.hstack([pushes, moves]), actions[rising].sum(0), bool(held.any())

    def _places(self, achieved: np.ndarray) -> np.ndarray:
        """[n, parts, 3]."""
        return self.setup.goal.as_point(achieved).reshape(len(achieved), self.setup.goal.parts, -1)[:, :, :3]

    def steer(self, actions: np.ndarray, moment: Moment, rng: np.random.Generator) -> None:
        goal, achieved, seeds = self.setup.goal, moment.flat("achieved_goal"), moment.seeds.tolist()
        here, there = (goal.as_point(own)[:, :3] for own in goal.attended(achieved, moment.flat("desired_goal")))
        tops = self._places(achieved)[:, :, 2].max(1) + _RAISED * self._length
        raised = np.array(list(map(self._raised.setdefault, seeds, tops)))
        offsets = (here - moment.flat("observation")[:, self._columns]) / self._length
        due = (here[:, 2] < raised) & (there[:, 2] > raised) & self.gripper.any()
        for seed, offset, action, is_due in zip(seeds, offsets, actions, due, strict=True):
            if is_due and seed not in self._trials and rng.random() < _CHANCE * (1 - self.lifted_share / _OFTEN):
                self._trials[seed] = _trial(int(rng.integers(*_PACES)), np.sign(rng.logistic(self.closing, _DOUBT)))
                next(self._trials[seed])
            if seed in self._trials:
                try:
                    move, grip = self._trials[seed].send(offset)
                except StopIteration:
                    del self._trials[seed]
                    continue
                steered = move @ self._steering
                action[:] = np.where(self.gripper, grip, steered / max(np.abs(steered).max(), 1))

    def restored(self) -> None:
        squares, with_moves = np.hsplit(self.products, [len(self.products)])
        response = np.linalg.lstsq(squares, with_moves, rcond=None)[0]
        effects = lengths(response)
        # The three strongest are needed for moving, however weak they are.
        self.gripper = effects < min(_GRIPPER * effects.max(), np.sort(effects)[-3:][0])
        self._steering = _GAIN * self._length * np.linalg.pinv(response * ~self.gripper[:, None])
        # By the seeds of a cycle's episodes. An object counts as raised above the second.
        self._trials: dict[int, Trial] = {}
        self._raised: dict[int, float] = {}


def _trial(pace: int, shut: np.ndarray) -> Trial:
    """Comes down on the object with an open hand, closes, and rises."""
    offset = yield _UP, shut
    nearest, waited = np.inf, 0
    while (gap := lengths(offset)) > _AROUND and waited < pace:
        nearest, waited = (gap, 0) if gap < nearest - _PROGRESS else (nearest, waited + 1)
        offset = yield offset + min(lengths(offset[:2]), _OVER) * _UP, -shut
    for _ in range(pace):
        offset = yield offset, shut
    for _ in range(pace + 2):
        yield 2 * _UP, shut
