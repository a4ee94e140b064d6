"""Deep deterministic policy gradient (Lillicrap et al. 2016): the losses of `ddpg_her`, on any task's own rewards."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch

from her.agents.baseline.agent import BaselineAgent, Chooser
from her.agents.baseline.schedules import linear
from her.agents.baseline.settings import ReplaySettings, demos_setting, init_from_setting
from her.agents.hindsight.learner import Batch, Learner
from her.algos.ddpg_her import DdpgHer
from her.engine.context import Context
from her.envs import fit
from her.envs.rollout import Episode
from her.envs.task import Task
from her.formats.storage import State
from her.networks.cloning import DATA_WEIGHT
from her.networks.mlp import Mlp
from her.policies.custom_actor import Sizes
from her.policies.observations import Observations, normalised
from her.policies.plain_policy import PlainPolicy
from her.replay.rows import Columns
from her.replay.steps import Batch as StepBatch
from her.settings.fields import setting, with_default

_ACTOR_DELAY = 2000  # updates in which a new critic learns what a trained actor is worth


@dataclass(frozen=True)
class DdpgSettings(ReplaySettings):
    max_grad_norm: float | None = with_default(ReplaySettings, "max_grad_norm", None)
    noise_start: float = setting(0.3, "first step size of the Ornstein-Uhlenbeck noise, in half action ranges", low=0)
    noise_end: float = setting(0.05, "its last step size", low=0)
    noise_steps: int = setting(30_000, "steps from the first size to the last", low=1)
    noise_pull: float = setting(0.15, "share of the noise that fades in a step", low=0, high=1)
    data_weight: float | None = setting(
        None, "weight of cloning every sample's action, for each unit of Q; auto is 0.1 offline, else 0", low=0
    )
    init_from: str | None = init_from_setting()
    demos: str | None = demos_setting()

    def for_task(self, task: Task) -> Self:
        fit.require(task, "ddpg", actions="continuous")
        weight = DATA_WEIGHT if task.recorded else 0.0
        return dataclasses.replace(self, data_weight=weight if self.data_weight is None else self.data_weight)


def ornstein_uhlenbeck(noise: np.ndarray, pull: float, size: float, rng: np.random.Generator) -> np.ndarray:
    return (1 - pull) * noise + size * rng.standard_normal(noise.shape)


def for_learner(steps: StepBatch) -> Batch:
    """These losses need no noise."""
    reward, discount = steps.reward[:, None], steps.discount[:, None]
    return Batch(steps.now[:, 0], steps.action, steps.after[:, 0], reward, discount, torch.zeros_like(steps.action))


class Ddpg(BaselineAgent):
    """Actions are in [-1, 1] everywhere but on their way into the task."""

    Settings = DdpgSettings

    def __init__(self, settings: DdpgSettings, task: Task, context: Context, saved: State | None) -> None:
        super().__init__(settings, task, context, saved)
        (width,) = task.observation_spec.feature_shape
        actions = task.action_spec.size
        self.settings = settings
        losses = Learner.Settings(action_penalty=0, data_weight=settings.data_weight)
        sizes = Sizes(width, actions, width, tuple(settings.hidden))
        self.learner = learner = DdpgHer(losses, sizes, self.weights_rng, context.device)
        learner.bounds.copy_(torch.tensor([-torch.inf, torch.inf]))
        self.network = self.actor = cast(Mlp, learner.actor)
        self.actor.weights[-1].data.mul_(0.01)
        self.actor_optimiser = self.optimiser("actor", [self.actor], [learner.target_actor])
        self.critic_optimiser = self.optimiser("critic", list(learner.critics), list(learner.target_critics))
        self.actor_optimiser.move_targets(0)
        self.memory = self.replay("steps", Columns(width, 0, actions), settings.replay_size)

    def snapshot(self) -> PlainPolicy:
        return self.plain_policy(self.actor.arrays(), squashed=True)

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        settings = self.settings
        policy = self.policy
        size = linear(settings.noise_start, settings.noise_end, settings.noise_steps, self.steps)
        self.report(noise=size)
        untrained = self.steps < settings.warm_up and not settings.init_from

        def new_chooser() -> Chooser:
            noise = np.zeros((1, policy.action_spec.size))

            def choose(observations: Observations) -> np.ndarray:
                noise[:] = ornstein_uhlenbeck(noise, settings.noise_pull, size, rng)
                intended = 0 if untrained else policy.outputs(policy.inputs(observations))
                return (intended + noise).clip(-1, 1)

            return choose

        return self.play(new_chooser, policy.action_spec.to_task_units, alone=True)

    def store(self, packed: list[Episode]) -> None:
        features = self.features(packed)
        for episode, seen in zip(packed, features, strict=True):
            self.memory.add_steps(seen, episode.actions, episode.rewards, episode.ends)
        self.observe(features)

    def update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        mean, std = self.mean_and_std()
        count = self.updates_due(settings)
        prepare = functools.partial(normalised, mean=mean, std=std)
        for steps in self.memory.batches(count, settings.batch_size, rng, prepare, settings.gamma):
            batch = for_learner(steps)
            critic_loss, value = self.learner.critic_loss(batch)
            self.critic_optimiser.minimise(critic_loss)
            actor_loss = self.learner.actor_loss(batch)
            if not settings.init_from or self.updates >= _ACTOR_DELAY:
                self.actor_optimiser.minimise(actor_loss)
            self.updates += 1
            if self.updates % settings.target_every == 0:
                self.actor_optimiser.move_targets(settings.polyak)
                self.critic_optimiser.move_targets(settings.polyak)
            self.report(critic_loss=critic_loss, actor_loss=actor_loss, mean_q=value)

    def stored_episodes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return self.memory.episodes()

    @torch.no_grad()
    def actions_and_values(self, features: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs = self.tensor(normalised(features, *self.mean_and_std()))
        return self.actor(inputs).tanh().numpy(), self.learner.value(inputs, self.tensor(actions))[:, 0].numpy()
