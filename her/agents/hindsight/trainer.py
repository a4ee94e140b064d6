"""A learning rank's side of the cycle: replay, the normaliser and the updates."""

import copy
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from her.agents.hindsight.batches import Batches, return_bounds
from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context
from her.engine.device import denormals_flushed
from her.engine.divergence import require_finite
from her.engine.flat import FlatParameters
from her.networks.mlp import Mlp
from her.replay.store import Packed
from her.seeding import Purpose, stream
from her.storage import State


class Learner(Protocol):
    """An algorithm's networks and its update."""

    actor: Mlp  # its outputs are actions before tanh, then any log standard deviations
    bounds: Tensor  # [2]: the range to clip targets to

    def learn(self, batches: Tensor, done: int) -> dict[str, float]:
        """One update for each batch, after `done` earlier ones. Returns the mean losses."""

    def tensors(self) -> dict[str, Tensor]:
        """Everything to save, to be read or overwritten in place."""


class Trainer:
    def __init__(
        self, settings: HindsightSettings, horizon: int, batches: Batches, learner: Learner, context: Context
    ) -> None:
        self.batches, self.learner = batches, learner
        self._settings, self._horizon, self._context = settings, horizon, context
        self._group = context.group
        self._reward_range = (0.0, 0.0)
        self.average_actor = learner.actor
        self._average: FlatParameters | None = None
        if settings.average_share:
            self.average_actor = copy.deepcopy(learner.actor)
            self._average = FlatParameters([self.average_actor], context.device)
        self.restore(self._group.broadcast(self.state()))

    def take(self, episodes: Sequence[Packed], cycle: int) -> None:
        """Stores new episodes and lets all learners' normalisers see them."""
        self.batches.store.add(episodes)
        steps = sum(len(episode.rows) - 1 for episode in episodes)
        with self._group.together():
            features = self.batches.newest_features(steps, self._stream(cycle, 0))
        self.batches.normaliser.update(features, self._group)
        column = self.batches.store.columns.reward
        rewards = np.concatenate([episode.rows[:-1, column] for episode in episodes])
        self._widen_reward_range(rewards.min(), rewards.max())

    def take_demos(self) -> None:
        with self._group.together():
            features = self.batches.demo_features(self._stream(0, 2))
        self.batches.normaliser.update(features, self._group)

    def train(self, updates: int, done: int, cycle: int, reward_column: slice) -> dict[str, float]:
        settings = self._settings
        with self._group.together():
            batches = self.batches.sample(updates, self._stream(cycle, 1))
        batches = batches.to(self._context.device)
        self._widen_reward_range(*batches[..., reward_column].aminmax())
        low, high = return_bounds(self._reward_range, settings.gamma or 0.0, self._horizon)
        bounds = [low if settings.return_min is None else settings.return_min]
        bounds += [high if settings.return_max is None else settings.return_max]
        self.learner.bounds.copy_(torch.tensor(bounds))
        with denormals_flushed(), np.errstate(all="ignore"):  # divergence is reported below
            own = self.learner.learn(batches, done) | self.batches.diagnostics()
        everyone = self._group.allgather(own)
        losses = {name: float(np.mean([losses[name] for losses in everyone])) for name in own}
        require_finite(losses, self._tensors(), done + updates)
        self.average_in(1 / max(settings.average_share * cycle, 1))
        return losses

    def average_in(self, weight: float) -> None:
        """Moves the average actor this far towards the actor."""
        if self._average:
            with torch.no_grad():
                for average, latest in zip(
                    self.average_actor.parameters(), self.learner.actor.parameters(), strict=True
                ):
                    average.lerp_(latest, weight)
                for kept, new in zip(self.average_actor.buffers(), self.learner.actor.buffers(), strict=True):
                    kept.copy_(new)

    def state(self) -> State:
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in self._tensors().items()}
        return arrays | {"reward_range": self._reward_range}

    def restore(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(state[name]))
        self._reward_range = tuple(state["reward_range"])

    def _tensors(self) -> dict[str, Tensor]:
        tensors = self.learner.tensors() | {"normaliser": self.batches.normaliser.moments}
        if self._average:
            tensors["average_actor"] = self._average.values
        if self._settings.whiten:
            tensors["normaliser_products"] = self.batches.normaliser.products
        return tensors

    def _stream(self, cycle: int, use: int) -> np.random.Generator:
        return stream(self._context.seed, Purpose.SAMPLING, self._context.world.rank, cycle, use)

    def _widen_reward_range(self, low: Tensor | float, high: Tensor | float) -> None:
        lows, highs = zip(self._reward_range, *self._group.allgather((float(low), float(high))), strict=True)
        self._reward_range = min(lows), max(highs)
