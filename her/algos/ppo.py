"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.baseline.agent import BaselineAgent
from her.agents.baseline.returns import advantages, discounted_sums, hyperbolic_heads
from her.agents.baseline.settings import NetworkSettings, init_from_setting
from her.agents.baseline.stochastic import OnPolicyAgent
from her.engine.context import Context
from her.envs import fit
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.networks.distributional import projected, quantile_loss
from her.policies.observations import normalised
from her.settings.fields import setting, with_default

# Rewards are divided by the root mean square of returns, so values are of the order of 1.
_VALUE_LIMIT = 10.0


@dataclass(frozen=True)
class PpoSettings(NetworkSettings):
    max_grad_norm: float | None = with_default(NetworkSettings, "max_grad_norm", 0.5)
    cycle_steps: int = with_default(NetworkSettings, "cycle_steps", 2000)
    gae_lambda: float = setting(0.95, "how far an advantage looks ahead", low=0, high=1)
    epochs: int = setting(10, "passes over a cycle's steps", low=1)
    batch_size: int = setting(200, "samples a minibatch, on each rank", low=1)
    clip_ratio: float = setting(0.2, "how far the probability ratio may leave 1", above=0)
    value_clip: float | None = setting(None, "how far a scaled value may move in a cycle", above=0, unset="off")
    entropy_bonus: float = setting(0.0, "weight of the policy's entropy", low=0)
    value_heads: int = setting(1, "discounts to learn values for; several discount hyperbolically", low=1, high=50)
    hyperbolic_k: float = setting(0.05, "with several heads, a reward t steps away counts 1/(1 + k t)", above=0)
    value_distribution: Literal["none", "categorical", "quantile"] = setting("none", "what a value head predicts")
    atoms: int = setting(51, "atoms or quantiles of a value distribution", low=2, high=1000)
    init_from: str | None = init_from_setting()

    def idle(self) -> dict[str, str]:
        idle = (
            {"hyperbolic_k": "there is one value head"}
            if self.value_heads == 1
            else {"gamma": "value_heads is above 1"}
        )
        return idle | ({"atoms": "value_distribution is none"} if self.value_distribution == "none" else {})

    def for_task(self, task: Task) -> Self:
        fit.require(task, "ppo")
        if self.value_clip is not None and self.value_distribution != "none":
            raise InputError("value_clip limits a single number, so it needs value_distribution none. Drop either.")
        return self


def policy_loss(log_ratio: Tensor, advantage: Tensor, entropy: Tensor, settings: PpoSettings) -> Tensor:
    """`log_ratio` and `advantage` are [n]."""
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - settings.clip_ratio, 1 + settings.clip_ratio)
    return -torch.minimum(ratio * advantage, clipped * advantage).mean() - settings.entropy_bonus * entropy


class Critic(nn.Module):
    def __init__(self, agent: BaselineAgent, settings: PpoSettings) -> None:
        super().__init__()
        self._kind = settings.value_distribution
        self._clip = settings.value_clip
        self._atoms = 1 if self._kind == "none" else settings.atoms
        self.mlp = agent.mlp(agent.task.observation_spec.feature_shape[0], settings.value_heads * self._atoms)
        # With ReLU, a negative value grows with the input, so that every new state looks bad and is avoided.
        self.mlp.activation = torch.tanh
        self._support = agent.tensor(np.linspace(-_VALUE_LIMIT, _VALUE_LIMIT, self._atoms))
        self._levels = agent.tensor((np.arange(self._atoms) + 0.5) / self._atoms)

    def forward(self, inputs: Tensor) -> Tensor:
        """Expected values [n, heads]."""
        outputs = self.mlp(inputs).unflatten(1, (-1, self._atoms))
        return outputs.softmax(2) @ self._support if self._kind == "categorical" else outputs.mean(2)

    def loss(self, inputs: Tensor, targets: Tensor, old: Tensor) -> Tensor:
        """`targets` and the `old` values are [n, heads]."""
        outputs = self.mlp(inputs).reshape(-1, self._atoms)
        targets = targets.reshape(-1, 1)
        old = old.reshape(-1, 1)
        if self._kind == "categorical":
            wanted = projected(targets, torch.ones_like(targets), self._support)
            return -(wanted * outputs.log_softmax(1)).sum(1).mean()
        if self._kind == "quantile":
            return quantile_loss(outputs, self._levels, targets)
        errors = (outputs - targets).square()
        if self._clip is not None:
            errors = torch.maximum(errors, (outputs.clamp(old - self._clip, old + self._clip) - targets).square())
        return errors.mean()


class Ppo(OnPolicyAgent):
    Settings = PpoSettings
    SAVED = ("return_moments",)

    def __init__(self, settings: PpoSettings, task: Task, context: Context, saved: State | None) -> None:
        super().__init__(settings, task, context, saved)
        self.settings = settings
        self.critic = Critic(self, settings)
        self.critic_optimiser = self.optimiser("critic", [self.critic])
        self.gammas = np.array([settings.gamma])
        self.head_weights = np.ones(1)
        if settings.value_heads > 1:
            self.gammas, self.head_weights = hyperbolic_heads(settings.hyperbolic_k, settings.value_heads)
        self.return_moments = np.zeros(2)  # the count and the sum of squares

    def update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        episodes = self.episodes
        features = self.features(episodes)
        # With the normaliser that the episodes were played with, so that the first ratios are 1.
        inputs = [self.tensor(normalised(rows, self.policy.mean, self.policy.std)) for rows in features]
        advantage, targets, old_values = self.estimates(episodes, inputs)
        seen = torch.cat([rows[:-1] for rows in inputs])
        actions = self.tensor(np.concatenate([episode.actions for episode in episodes]))
        with torch.no_grad():
            old_logs, _ = self.actor(seen, actions)
        minibatches = max(min(self.world.allgather(len(seen))) // settings.batch_size, 1)
        for _ in range(settings.epochs):
            order = torch.from_numpy(rng.permutation(len(seen))).to(seen.device)
            columns = (seen, actions, old_logs, advantage, targets, old_values)
            for minibatch in zip(*(column[order].tensor_split(minibatches) for column in columns), strict=True):
                self.learn_from(*minibatch)
        self.observe(features)

    @torch.no_grad()
    def estimates(self, episodes: list[Episode], inputs: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Normalised advantages [n], value targets [n, heads] and values [n, heads]."""
        returns = np.concatenate([discounted_sums(episode.rewards, self.gammas.max()) for episode in episodes])
        count, squares = self.return_moments = self.return_moments + self._sum([len(returns), returns @ returns])
        scale = np.sqrt(squares / count) or 1.0
        lam = self.settings.gae_lambda
        values = [self.critic(rows).cpu().numpy() for rows in inputs]
        by_head = np.concatenate(
            [
                advantages(episode.rewards / scale, own, episode.terminated, self.gammas, lam)
                for episode, own in zip(episodes, values, strict=True)
            ]
        )
        old = np.concatenate([own[:-1] for own in values])
        mixed = by_head @ self.head_weights
        count, total, squares = self._sum([len(mixed), mixed.sum(), mixed @ mixed])
        mean = total / count
        std = np.sqrt(max(squares / count - mean**2, 0)) + 1e-8
        return self.tensor((mixed - mean) / std), self.tensor(old + by_head), self.tensor(old)

    def learn_from(
        self, inputs: Tensor, actions: Tensor, old_logs: Tensor, advantage: Tensor, targets: Tensor, old_values: Tensor
    ) -> None:
        logs, entropy = self.actor(inputs, actions)
        actor_loss = policy_loss(logs - old_logs, advantage, entropy, self.settings)
        critic_loss = self.critic.loss(inputs, targets, old_values)
        self.actor_optimiser.minimise(actor_loss)
        self.critic_optimiser.minimise(critic_loss)
        self.updates += 1
        log_ratio = logs.detach() - old_logs
        change = log_ratio.expm1()
        self.report(actor_loss=actor_loss, critic_loss=critic_loss, entropy=entropy, kl=(change - log_ratio).mean())
        self.report(clipped_fraction=(change.abs() > self.settings.clip_ratio).float().mean())

    def _sum(self, own: list[float]) -> np.ndarray:
        return np.sum(self.world.allgather(own), axis=0)
