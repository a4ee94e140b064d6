"""Deep Q-networks (Mnih et al. 2015), with n-step returns, priorities, value distributions and hindsight."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from her.agents.baseline import schedules
from her.agents.baseline.agent import BaselineAgent
from her.agents.baseline.q_learning import QLearner, epsilon_greedy
from her.agents.baseline.settings import EpsilonSettings, demos_setting, init_from_setting
from her.engine.context import Context
from her.envs import fit
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.networks.layered import ConvNet
from her.networks.mlp import Mlp
from her.policies.observations import Observations, normalised
from her.policies.plain_policy import PlainPolicy
from her.replay.hindsight import Hindsight, Strategy
from her.replay.rows import Columns, Packed
from her.replay.view import STRATEGIES
from her.rewards.check import RewardCheck
from her.settings.fields import setting, with_default


@dataclass(frozen=True)
class DqnSettings(EpsilonSettings):
    update_every: int = with_default(EpsilonSettings, "update_every", 4)
    epsilon_decay: Literal["linear", "exponential"] = setting("linear", "how the share falls")
    n_step: int | None = setting(
        None, "rewards to sum before bootstrapping; auto is 3, or 1 with hindsight", low=1, high=1000
    )
    prioritised: bool = setting(False, "replay steps with large errors more often")
    priority_alpha: float = setting(0.6, "exponent on those errors", above=0, high=10)
    priority_beta: float = setting(0.4, "first exponent of the importance weights", low=0, high=1)
    beta_steps: int = setting(100_000, "steps in which that exponent rises to 1", low=1)
    value_distribution: Literal["none", "categorical"] = setting("none", "what the network predicts for an action")
    atoms: int = setting(51, "atoms of a value distribution", low=2, high=1000)
    return_min: float | None = setting(None, "its lowest atom; auto follows the rewards of random episodes")
    return_max: float | None = setting(None, "its highest atom")
    relabel: Strategy | None = setting(None, "where hindsight goals come from; auto is future on goal tasks, else none")
    relabel_k: float = setting(4.0, "hindsight goals for each original one", low=0)
    trust_reward: bool = setting(False, "learn from compute_reward alone, even where step's reward disagrees")
    frames: int | None = setting(None, "images that the network sees at once; auto is 4", low=1, high=64)
    clip_rewards: bool = setting(False, "learn from the signs of rewards")
    life_loss_ends: bool = setting(False, "bootstrap no further than a fall in info['lives']; the game goes on")
    conservative_weight: float | None = setting(
        None, "weight of the penalty on Q for choices that were not made; auto is 0.3 offline, else 0", low=0
    )
    init_from: str | None = init_from_setting()
    demos: str | None = demos_setting()

    def idle(self) -> dict[str, str]:
        groups = [
            (not self.prioritised, "prioritised is off", "priority_alpha priority_beta beta_steps"),
            (self.value_distribution == "none", "value_distribution is none", "atoms return_min return_max"),
            (self.relabel == "none", "relabel is none", "relabel_k trust_reward"),
        ]
        return {name: reason for applies, reason, names in groups if applies for name in names.split()}

    def for_task(self, task: Task) -> Self:
        fit.require(task, "dqn", actions="discrete", images=True)
        image = task.observation_spec.form == "image"
        scored = task.env.has_wrapper_attr("compute_reward") or task.unscored
        relabel = self.relabel or ("future" if task.observation_spec.form == "goal" and scored else "none")
        if relabel != "none":
            fit.require(task, "Hindsight", goals=True)
            if (self.n_step or 1) > 1 or self.clip_rewards or self.life_loss_ends:
                raise InputError(
                    "Hindsight scores one step at a time with compute_reward, so it cannot take n_step above 1, "
                    "clip_rewards or life_loss_ends. Leave those out, or add --relabel none."
                )
        if not image and (self.frames or 1) > 1:
            raise InputError(f"frames stacks images of bytes, and {task.name} gives none. Leave it out.")
        stacked = task.env.has_wrapper_attr("stack_size")  # by Gymnasium's FrameStackObservation
        n_step = self.n_step or (3 if relabel == "none" else 1)
        frames = self.frames or (4 if image and not stacked else 1)
        weight = 0.3 * bool(task.recorded) if self.conservative_weight is None else self.conservative_weight
        settings = dataclasses.replace(self, relabel=relabel, n_step=n_step, frames=frames, conservative_weight=weight)
        return settings._with_support(task) if self.value_distribution == "categorical" else settings

    def _with_support(self, task: Task) -> Self:
        low = self.return_min
        high = self.return_max
        if low is None or high is None:
            episodes = task.random_episodes(5, min(task.horizon, 1000))
            rewards = np.concatenate([self.learned_rewards(episode) for episode in episodes])
            rewards = rewards if rewards.any() else np.array([-1, 1])
            steps = float((self.gamma ** np.arange(task.horizon)).sum())
            low = min(float(rewards.min()), 0) * steps if low is None else low
            high = max(float(rewards.max()), 0) * steps if high is None else high
        if low >= high:
            raise InputError(f"return_min ({low}) must be below return_max ({high}). Set both.")
        return dataclasses.replace(self, return_min=low, return_max=high)

    def learned_rewards(self, episode: Episode) -> np.ndarray:
        return np.sign(episode.rewards) if self.clip_rewards else episode.rewards

    def learned_ends(self, episode: Episode) -> np.ndarray:
        if not self.life_loss_ends:
            return episode.ends
        lives = np.array([info.get("lives", 0) for info in episode.infos])
        return episode.ends | (np.diff(lives, prepend=lives[0]) < 0)

    def epsilon(self, steps: int) -> float:
        if steps < self.warm_up and not self.init_from:
            return 1.0
        decay = schedules.linear if self.epsilon_decay == "linear" else schedules.exponential
        return decay(self.epsilon_start, self.epsilon_end, self.epsilon_steps, steps)


class Dqn(BaselineAgent):
    Settings = DqnSettings

    def __init__(self, settings: DqnSettings, task: Task, context: Context, saved: State | None) -> None:
        super().__init__(settings, task, context, saved)
        self.settings = settings
        self.frames = settings.frames or 1
        shape = task.observation_spec.feature_shape
        self.support: list[float] = []
        if settings.value_distribution == "categorical":
            self.support = np.linspace(settings.return_min or 0, settings.return_max or 0, settings.atoms).tolist()
        image = task.observation_spec.form == "image"
        outputs = task.action_spec.size * (len(self.support) or 1)
        self.network = (
            ConvNet(shape, self.frames, [*settings.hidden, outputs], self.weights_rng)
            if image
            else self.mlp(shape[0], outputs)
        )
        support = self.tensor(np.array(self.support)) if self.support else None
        self.learner = QLearner(self, "critic", self.network, settings, support, settings.conservative_weight or 0)

        self.reward_check = None
        hindsight = None
        columns = Columns(0, 0, 1, ["observation"]) if image else Columns(shape[0], 0, 1)
        if settings.relabel and settings.relabel != "none":
            with self.world.together():
                self.reward_check = RewardCheck(task, settings.trust_reward)
                self.reward_check.check_at_start(self.saved.get("findings"))
            hindsight = Hindsight(
                self.reward_check.reward_function, STRATEGIES[settings.relabel], settings.relabel_k, 0
            )
            columns = Columns(math.prod(task.shapes["observation"]), math.prod(task.shapes["desired_goal"]), 1)
        options = {"frame_shape": shape if image else None, "priority": settings.priority_alpha * settings.prioritised}
        self.memory = self.replay("steps", columns, settings.replay_size, hindsight=hindsight, **options)

    def state(self) -> State:
        return super().state() | ({"findings": self.reward_check.reward_function.findings} if self.reward_check else {})

    def snapshot(self) -> PlainPolicy:
        network = self.network
        if isinstance(network, Mlp):
            return self.plain_policy(network.arrays(), support=self.support)
        front = {"convolutions": network.convolutions(), "strides": network.strides, "frames": self.frames}
        return self.plain_policy(network.mlp.arrays(), support=self.support, **front)

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        policy = self.policy
        played = itertools.count(self.steps, self.context.collectors)

        def choose(observations: Observations) -> np.ndarray:
            inputs = policy.inputs(observations)
            epsilon = self.settings.epsilon(max(itertools.islice(played, len(inputs))))
            if epsilon == 1:  # spares the network
                return rng.integers(policy.action_spec.size, size=len(inputs))
            return epsilon_greedy(policy.outputs(inputs), epsilon, rng)

        self.report(epsilon=self.settings.epsilon(self.steps))
        return self.play(lambda: choose, policy.action_spec.to_task_units, alone=policy.remembers)

    def pack(self, episodes: list[Episode]) -> list[tuple[np.ndarray, Packed]]:
        """Each episode's features, and its rows for replay."""
        settings = self.settings
        features = self.features(episodes)
        if self.reward_check:
            packed = self.reward_check.pack(episodes, self.memory.columns, self.world)
        else:
            packed = [
                self.memory.pack(seen, one.actions, settings.learned_rewards(one), settings.learned_ends(one))
                for one, seen in zip(episodes, features, strict=True)
            ]
        return list(zip(features, packed, strict=True))

    def store(self, packed: list[tuple[np.ndarray, Packed]]) -> None:
        self.observe([seen for seen, _ in packed])
        self.memory.store.add(episode for _, episode in packed)

    def update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        prepare = functools.partial(self.inputs, self.mean_and_std())
        count = self.updates_due(settings)
        beta = schedules.linear(settings.priority_beta, 1, settings.beta_steps, self.steps)
        batches = self.memory.batches(
            count, settings.batch_size, rng, prepare, settings.gamma, settings.n_step or 1, self.frames, beta
        )
        self.learner.learn(self.memory, batches)
        self.updates += count

    def inputs(self, mean_and_std: tuple[np.ndarray, np.ndarray], seen: np.ndarray) -> np.ndarray:
        return normalised(self._features(seen[:, 0]) if self.reward_check else seen, *mean_and_std)

    def stored_episodes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((self._features(seen), actions[:, 0]) for seen, actions in self.memory.episodes())

    def actions_and_values(self, features: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self.policy.outputs(normalised(features, *self.mean_and_std()))
        return values.argmax(1), values[np.arange(len(values)), actions.astype(int)]

    def _features(self, stored: np.ndarray) -> np.ndarray:
        if not self.reward_check:
            return stored
        parts = self.memory.columns.parts  # replay holds the goals apart, to replace them
        return self.task.observation_spec.features({key: stored[:, span] for key, span in parts.items()})
