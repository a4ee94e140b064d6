"""Striking: an object is under control for a short stroke, and then coasts out of the effector's reach."""

from dataclasses import dataclass

import numpy as np
import torch

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import ONE_OBJECT, unwrapped
from her.aids.effector import KNOWN_COLUMNS, Effector
from her.aids.moved import MovedSampler
from her.arrays import lengths
from her.goals.point import from_effector
from her.replay.hindsight import Hindsight, Samples
from her.replay.steps import n_step
from her.replay.view import Replay, Sampler
from her.settings.fields import setting


class Strokes(Aid):
    SWITCH = "strikes"

    @dataclass(frozen=True)
    class Settings(Effector.Settings):
        coast_distance: float | None = setting(
            None,
            "striking: an object that moves this far from the effector is beyond its control",
            above=0,
            unset="off",
            needs=(ONE_OBJECT, unwrapped("achieved_goal"), KNOWN_COLUMNS),
        )

        @property
        def strikes(self) -> bool:
            return bool(self.coast_distance and self.effector_columns)

    def wrap_sampler(self, sampler: Sampler) -> Sampler:
        return sampler._replace(score=self.in_stroke) if isinstance(sampler, MovedSampler) else sampler

    def in_stroke(self, replay: Replay, steps: np.ndarray) -> np.ndarray:
        """[..., 1]."""
        return replay.derived(self._of_episode, steps)[..., :1] > 0

    def coasts(self, replay: Replay, steps: np.ndarray) -> np.ndarray:
        """How many steps of coasting come straight after each of these."""
        return replay.derived(self._of_episode, steps)[..., 1].astype(np.int64)

    def _of_episode(self, observations: np.ndarray, achieved: np.ndarray) -> np.ndarray:
        settings, achieved = self.setup.settings, self.setup.goal.as_point(achieved)
        offsets = from_effector(observations[:-1], settings.effector_columns, achieved[:-1])
        near = lengths(offsets) <= settings.coast_distance
        moving = lengths(np.diff(achieved, axis=0)) > settings.rest_tolerance
        time = np.arange(len(near))
        # The approach belongs to the stroke, since it decides where the object is hit.
        in_stroke = time <= time[near & moving].max(initial=-1)
        stops = np.append(time[near | ~moving], len(time))
        return np.stack([in_stroke, stops[stops.searchsorted(time + 1)] - (time + 1)], 1, dtype=np.int32)

    def typical(self, replay: Replay, steps: np.ndarray) -> np.ndarray:
        """A stroke is decided by millimetres, which the spread of a coasting object would hide."""
        kept = self.in_stroke(replay, steps)[:, 0]
        return steps[kept] if kept.any() else steps

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """Joins each step with the coasting that follows it.

        No action matters while the object coasts, so the stored rewards are those that any policy would get.
        """
        store = samples.store
        counts = self.coasts(Replay(store), samples.draw.step)
        owner, later = np.nonzero(np.arange(counts.max(initial=0)) < counts[:, None])
        if len(owner) == 0:
            return
        relabelled = np.flatnonzero(np.isin(owner, samples.relabelled))
        goal = samples.now[store.to_device(owner[relabelled]), store.columns.desired]
        reported = hindsight.success_share
        coasting = hindsight.scored(store, store.at(samples.draw.step[owner] + later + 1), relabelled, goal)
        hindsight.success_share = reported

        rewards, ends = (np.zeros((len(counts), 1 + counts.max()), kind) for kind in (np.float32, bool))
        rewards[owner, 1 + later] = coasting.reward.cpu().numpy()
        ends[owner, 1 + later] = coasting.terminal.cpu().numpy()
        ends[:, 0] = samples.terminal.cpu().numpy()
        total, _, _ = n_step(rewards, ends, 1 + counts, self.setup.settings.gamma or 0.0)
        last = np.flatnonzero(later == counts[owner] - 1)
        samples.after[store.to_device(owner[last])] = coasting.after[store.to_device(last)]
        samples.later_reward = store.to_device(total).to(torch.float32)
        samples.terminal = store.to_device(ends.sum(1) > 0)
        samples.span = store.to_device(1 + counts)
