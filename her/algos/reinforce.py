"""REINFORCE (Williams 1992), with a moving average of returns as its baseline."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from her.agents.baseline.returns import discounted_sums
from her.agents.baseline.settings import NetworkSettings, init_from_setting
from her.agents.baseline.stochastic import OnPolicyAgent
from her.engine.context import Context
from her.envs import fit
from her.envs.task import Task
from her.formats.storage import State
from her.policies.observations import normalised
from her.settings.fields import setting, with_default


@dataclass(frozen=True)
class ReinforceSettings(NetworkSettings):
    learning_rate: float = with_default(NetworkSettings, "learning_rate", 5e-3)
    max_grad_norm: float | None = with_default(NetworkSettings, "max_grad_norm", 1.0)
    cycle_steps: int = with_default(NetworkSettings, "cycle_steps", 1000)
    baseline_rate: float = setting(0.5, "share of the baseline that a cycle's returns replace", low=0, high=1)
    rate_half_life: int | None = setting(200_000, "steps in which the learning rate halves", low=1, unset="off")
    episode_cap: int | None = setting(None, "first limit on a training episode's steps", low=1, unset="off")
    cap_growth: float = setting(1.5, "factor on the cap once half of a cycle's episodes reach it", low=1, high=1000)
    init_from: str | None = init_from_setting()

    def idle(self) -> dict[str, str]:
        return {} if self.episode_cap else {"cap_growth": "episode_cap is off"}

    def for_task(self, task: Task) -> Self:
        fit.require(task, "reinforce")
        return self


class Reinforce(OnPolicyAgent):
    Settings = ReinforceSettings
    SAVED = ("baseline", "cap")

    def __init__(self, settings: ReinforceSettings, task: Task, context: Context, saved: State | None) -> None:
        super().__init__(settings, task, context, saved)
        self.settings = settings
        self.baseline = np.zeros(0)  # for each step of an episode, as far as any has lasted
        self.cap: int = min(settings.episode_cap or task.horizon, task.horizon)

    def update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        episodes = self.episodes
        returns = [discounted_sums(episode.rewards, settings.gamma) for episode in episodes]
        advantage = np.concatenate(self.less_baseline(returns))
        features = [rows[:-1] for rows in self.features(episodes)]
        inputs = self.tensor(normalised(np.concatenate(features), self.policy.mean, self.policy.std))
        logs, entropy = self.actor(inputs, self.tensor(np.concatenate([episode.actions for episode in episodes])))
        loss = -(logs * self.tensor(advantage)).mean()
        rate = settings.learning_rate * 0.5 ** (self.steps_before / (settings.rate_half_life or math.inf))
        self.actor_optimiser.adam.learning_rate = rate
        self.actor_optimiser.minimise(loss)
        self.updates += 1
        self.report(actor_loss=loss, entropy=entropy, learning_rate=rate, episode_cap=self.cap)
        self.observe(features)
        capped = [len(episode) == self.cap and not episode.terminated for episode in episodes]
        if np.concatenate(self.world.allgather(capped)).mean() >= 0.5:
            self.cap = min(math.ceil(self.cap * settings.cap_growth), self.task.horizon)

    def less_baseline(self, returns: list[np.ndarray]) -> list[np.ndarray]:
        """Subtracts the baseline from each episode's returns, and only then moves it towards all ranks' mean."""
        everyone = [episode for own in self.world.allgather(returns) for episode in own]
        times = np.concatenate([np.arange(len(episode)) for episode in everyone])
        means = np.bincount(times, np.concatenate(everyone)) / np.bincount(times)
        self.baseline = np.concatenate([self.baseline, means[len(self.baseline) :]])
        result = [episode - self.baseline[: len(episode)] for episode in returns]
        self.baseline[: len(means)] += self.settings.baseline_rate * (means - self.baseline[: len(means)])
        return result
