"""Turns replay into a cycle's batches: relabelled, normalised and packed into one tensor."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.parts import Parts
from her.agents.hindsight.returns import Returns
from her.agents.hindsight.settings import HindsightSettings
from her.engine.comm import Communicator
from her.envs.task import Task
from her.goals.point import Reading
from her.networks.normaliser import Normaliser
from her.policies.observations import Observations
from her.replay.hindsight import Hindsight, RewardFunction, Samples
from her.replay.rows import Ending, Packed
from her.replay.store import ReplayBuffer
from her.replay.view import Replay
from her.user_code.portable import with_tensors

_PIECE, _IMAGE_PIECE = 4096, 512  # samples that are prepared at once, so that intermediate tensors stay small
_UNITLESS_MIN_STD = 0.01  # min_std is in the task's units


class Batches:
    """A batch holds the aids' own samples, then samples from replay, and last those from demonstrations."""

    def __init__(
        self,
        settings: HindsightSettings,
        task: Task,
        parts: Parts,
        reward_function: RewardFunction,
        store: ReplayBuffer,
        demos: ReplayBuffer | None,
    ) -> None:
        self.store = store
        self.demos = demos
        self._settings = settings
        self._spec = spec = task.observation_spec
        self._parts = parts
        self._inputs = with_tensors(parts.inputs, store.device)
        self._layout: BatchLayout = parts.layout
        state_floor = settings.min_std if settings.state_min_std is None else settings.state_min_std
        floors = {"observation": state_floor, "goal": settings.min_std, "none": _UNITLESS_MIN_STD}
        min_std = [floors[unit] for unit in parts.inputs.units]
        self.normaliser = Normaliser(len(min_std), min_std, store.device, self._layout.state_size * settings.whiten)
        self.returns = Returns(
            settings.reward_scale, settings.reward_shift, settings.gamma or 0.0, task.horizon, settings.failure_cost
        )
        goal_image = spec.shapes["desired_goal"] if spec.image_goals else None
        self._piece = _IMAGE_PIECE if goal_image else _PIECE
        self._most_for_normaliser = _IMAGE_PIECE if goal_image else sys.maxsize
        relabelling = reward_function, parts.strategy, settings.relabel_k
        self.hindsight = Hindsight(*relabelling, settings.real_goal_share, goal_image)
        # A demonstration never gets another episode's goal, since its actions were not meant for that.
        self.demo_hindsight = Hindsight(reward_function, parts.demo_strategy, settings.relabel_k, 0, goal_image)
        first = sum(aid.batch_rows for aid in parts.aids)
        self._replayed = slice(first, settings.batch_size - settings.demo_samples)
        self._sampled: list[np.ndarray] = []  # the steps of the latest batches

    def take(self, episodes: Sequence[Packed], rng: np.random.Generator, group: Communicator) -> None:
        """Stores new episodes. Every learner's normaliser sees a relabelled sample, so it knows hindsight goals too."""
        store = self.store
        store.add(episodes)
        rows = torch.from_numpy(np.concatenate([episode.rows[:-1] for episode in episodes]))
        steps = store.draw(min(len(rows), self._most_for_normaliser), rng, newest=len(rows)).step
        for aid in self._parts.aids:
            steps = aid.typical(Replay(store), steps)
        self.normaliser.update(self.raw_inputs(self.hindsight.relabel(store, store.at(steps), rng).now), group)
        rewards = self.returns.scaled(rows[:, store.columns.reward])
        self.returns.observe(rewards, torch.zeros_like(rewards), rows[:, store.columns.ending] != Ending.NONE)
        self.returns.share(group)

    def take_demos(self, rng: np.random.Generator, group: Communicator) -> None:
        if demos := self.demos:
            draw = demos.draw(min(demos.steps, self._most_for_normaliser, 100_000), rng)
            self.normaliser.update(self.raw_inputs(self.demo_hindsight.relabel(demos, draw, rng).now), group)

    def sample(self, updates: int, rng: np.random.Generator) -> Tensor:
        """[updates, batch_size, layout.width], on the store's device."""
        size = self._settings.batch_size
        store = self.store
        self._statistics = *self.normaliser.mean_and_std(), self.normaliser.whitening()
        self._sampled.clear()
        batches = torch.empty(updates, size, self._layout.width, device=store.device)
        for piece in batches.split(max(self._piece // size, 1) if batches.is_cpu else updates):
            rows = piece[:, self._replayed]
            self._sampled.append(self._parts.sampler(Replay(store), rows.shape[:2].numel(), rng))
            self._fill(rows, self.hindsight.relabel(store, store.at(self._sampled[-1]), rng), rng)
            if self.demos:
                rows = piece[:, self._replayed.stop :]
                draw = self.demos.draw(rows.shape[:2].numel(), rng)
                self._fill(rows, self.demo_hindsight.relabel(self.demos, draw, rng), rng)
            first = 0
            for aid in filter(lambda aid: aid.batch_rows, self._parts.aids):
                own = aid.own_samples(store, len(piece) * aid.batch_rows, rng)
                self.returns.observe(own.reward, own.reward, own.terminal)
                self._pack(piece[:, first : first + aid.batch_rows], own, own.reward, self.returns.gamma)
                first += aid.batch_rows
        return batches

    def images(self, numbers: np.ndarray) -> Observations:
        """Each image [batch_size, ...], for a batch's numbers of frames [batch_size, images]."""
        own = self._replayed.stop
        images = {}
        for key, column in zip(self._spec.images, numbers.T, strict=True):
            shape = self._spec.shapes[key]
            images[key] = self.store.images(column[:own], shape)
            if self.demos:
                images[key] = np.concatenate([images[key], self.demos.images(column[own:], shape)])
        return images

    def set_errors(self, errors: Tensor) -> None:
        """Takes the TD errors [updates, batch_size] of the latest batches."""
        rows = self.store.at(np.concatenate(self._sampled)).row
        self.store.extra("td_errors")[rows] = errors[:, self._replayed].flatten().cpu().numpy()

    def _fill(self, rows: Tensor, samples: Samples, rng: np.random.Generator) -> None:
        """Packs samples with the rewards that the critic learns from."""
        for aid in self._parts.aids:
            aid.edit(samples, self.hindsight, rng)
        returns = self.returns
        reward = returns.scaled(samples.reward, samples.later_reward, samples.span) + samples.bonus
        discount = torch.ones_like(reward) * returns.gamma**samples.span
        reward = returns.with_endings(reward, discount, samples.terminal, samples.failed, samples.extra_reward)
        returns.observe(returns.scaled(samples.reward) + samples.bonus, reward, samples.terminal)
        self._pack(rows, samples, reward, discount)

    def _pack(self, rows: Tensor, samples: Samples, reward: Tensor, discount: Tensor | float) -> None:
        layout = self._layout
        columns = self.store.columns
        packed = samples.now.new_zeros(len(samples.now), layout.width)
        inputs, next_inputs = packed[:, layout.inputs], packed[:, layout.next_inputs]
        for own, read in ((inputs, samples.now), (next_inputs, samples.after)):
            values = self._inputs.normalise_(torch, self.raw_inputs(read), *self._statistics)
            own[:, : values.shape[1]] = values
        for span, now, after in samples.inputs:
            inputs[:, span], next_inputs[:, span] = now, after
        taken = (samples.now[:, span] for span in (columns.achieved, columns.desired, columns.action))
        packed[:, layout.action] = self._inputs.goal.actions_into_frame(*taken)
        packed[:, layout.reward] = reward[:, None]
        packed[:, layout.discount] = (discount * ~samples.terminal)[:, None]
        if columns.frames:
            packed[:, layout.frames] = torch.cat([samples.now[:, columns.frames], samples.after[:, columns.frames]], 1)
        rows.copy_(packed.view(rows.shape))

    def raw_inputs(self, rows: Tensor) -> Tensor:
        columns = self.store.columns
        read: list[Any] = [rows[:, span] for span in (*columns.parts.values(), columns.history)]
        return self._inputs.compute(torch, Reading(*read))
