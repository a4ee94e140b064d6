"""Distils runs under different physics into one policy with a recurrent context.

The student first fits the teachers' actions and Q on their stored states. It then plays, and asks them (DAgger, Ross et
al. 2011): stored actions alone would let it tell the teachers apart by their habits, and not by what actions do.
"""

import collections
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from her.agents.baseline.agent import BaselineAgent
from her.agents.baseline.settings import NetworkSettings
from her.agents.teaching import Teacher
from her.engine.comm import Communicator
from her.engine.context import Context
from her.engine.seeding import Purpose, episode_seeds
from her.envs import fit
from her.envs.rollout import Episode, Lockstep, play
from her.envs.task import Task
from her.formats.storage import State
from her.networks.layered import RecurrentNet
from her.networks.normaliser import Normaliser
from her.policies.adaptive_policy import AdaptivePolicy
from her.policies.observations import Observations, normalised
from her.replay.rows import Columns, Packed
from her.replay.steps import Batch, StepReplay
from her.settings.fields import setting, with_default

_LSTM_SIZE = 64
_LEAST_CHANGE = 0.02  # of a feature's spread: a smaller change is not blown up


@dataclass(frozen=True)
class DistilSettings(NetworkSettings):
    hidden_size: int = with_default(NetworkSettings, "hidden_size", 256)
    hidden_layers: int = with_default(NetworkSettings, "hidden_layers", 3)
    teachers: list[str] = setting([], "the finished runs to learn from")
    window: int = setting(6, "the last steps that the context network sees; 0 is no memory", low=0, high=100)
    context_size: int = setting(8, "the numbers that it gives to the actor and the critic", low=1, high=1024)
    stored_steps: int = setting(20_000, "the newest steps to take from each teacher's replay", low=1)
    first_updates: int = setting(1000, "updates on those, before the student plays", low=0)
    batch_size: int = setting(128, "samples an update, on each rank", low=2, high=100_000)
    update_every: int = setting(2, "steps that a rank plays for each update", low=1)
    replay_size: int = setting(200_000, "steps of its own that each rank keeps", low=1, high=1_000_000_000)
    noise: float = setting(0.1, "Gaussian noise, in half action ranges; or the share of random choices", low=0)
    critic_weight: float = setting(0.1, "weight of the critic's loss, which also shapes the context", low=0)

    def idle(self) -> dict[str, str]:
        return {"gamma": "the teachers' Q is taken as it is"} | ({} if self.window else {"context_size": "window is 0"})

    def for_task(self, task: Task) -> Self:
        fit.require(task, "distil")
        return dataclasses.replace(self, teachers=[str(Path(one).expanduser().absolute()) for one in self.teachers])


class Distil(BaselineAgent):
    """A stored step holds its state and record, the action taken, the teacher's, and its Q in the reward's place."""

    Settings = DistilSettings

    def __init__(
        self, settings: DistilSettings, task: Task, context: Context, saved: State | None, teachers: Sequence[Teacher]
    ) -> None:
        super().__init__(settings, task, context, saved)
        self.settings = settings
        self.teachers = teachers
        self.tasks = [teacher.task for teacher in teachers]
        (self.width,) = task.observation_spec.feature_shape
        actions = task.action_spec.size
        record = 2 * self.width + actions
        inputs = self.width + settings.context_size * bool(settings.window)
        self.context_net = RecurrentNet([record, _LSTM_SIZE, settings.context_size], self.weights_rng, "lstm")
        self.actor = self.mlp(inputs, actions, 0.1)
        self.critic = self.mlp(inputs + actions, 1)
        self.student = self.optimiser("student", [self.context_net, self.actor, self.critic])
        # Of states, their changes and Q. Stored steps are normalised, so these are fixed at the start.
        self.scales = Normaliser(2 * self.width + 1, 0, torch.device("cpu"))
        self.tensors["scales"] = self.scales.moments
        columns = Columns(self.width + record, 0, 2 * actions)
        self.stored = self.replay("stored", columns, len(teachers) * (settings.stored_steps + task.horizon) * 2)
        self.played = self.replay("played", columns, max(settings.replay_size, task.horizon))
        self._teacher_of: dict[int, Teacher] = {}  # by the id of an episode of this cycle

    def start_new_run(self) -> None:
        lessons = [(one, *episode) for one in self.teachers for episode in self._newest(one)]
        rows = [
            np.column_stack([states[1:], np.diff(states, axis=0), teacher.actions_and_values(states[:-1], actions)[1]])
            for teacher, states, actions in lessons
        ]
        self.scales.update(torch.from_numpy(np.concatenate(rows)), Communicator())
        self.scales.moments.copy_(self.world.broadcast(self.scales.moments))  # processors may round differently
        self.policy = self.snapshot()
        if self.context.learns:
            for lesson in lessons[self.world.rank % len(lessons) :: self.context.learners]:
                self.stored.store.add([self._labelled(*lesson)])
            with torch.enable_grad():
                self._learn(self.settings.first_updates, [self.stored], self.stream(Purpose.SAMPLING, 1))

    def snapshot(self) -> AdaptivePolicy:
        mean, std = (tensor.numpy() for tensor in self.scales.mean_and_std())
        width = self.width
        change_std = np.maximum(std[width:-1], _LEAST_CHANGE * std[:width])
        spaces = self.task.observation_spec, self.task.action_spec
        networks = self.context_net.arrays(), self.actor.arrays()
        return AdaptivePolicy(*spaces, mean[:width], std[:width], change_std, *networks, self.settings.window)

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        self._teacher_of.clear()
        episodes = []
        for number, teacher in enumerate(self.teachers):
            task = teacher.task
            steps = min(self.settings.cycle_steps, self.context.steps_left(self.steps))
            count = max(round(steps / task.horizon / len(self.teachers)), 1)
            seeds = episode_seeds(count, self.context.seed, Purpose.TRAINING, self.world.rank, self.cycles, number)
            own = self._play(task, seeds, rng)
            self._teacher_of |= dict.fromkeys(map(id, own), teacher)
            episodes += own
        return episodes

    def pack(self, episodes: list[Episode]) -> list[Packed]:
        pairs = zip(episodes, self.features(episodes), strict=True)
        return [self._labelled(self._teacher_of[id(episode)], states, episode.actions) for episode, states in pairs]

    def store(self, packed: list[Packed]) -> None:
        self.played.store.add(packed)

    def update(self, rng: np.random.Generator) -> None:
        period = self.settings.update_every * self.context.collectors
        self._learn(self.steps // period - self.steps_before // period, [self.stored, self.played], rng)

    def losses_for(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The actor's and the critic's."""
        inputs = batch.now[:, -1, : self.width]
        if self.settings.window:
            inputs = torch.cat([inputs, self.context_net(batch.now[:, :, self.width :])], 1)
        taken, advised = batch.action.chunk(2, 1)
        critic_loss = functional.mse_loss(self.critic(inputs, taken)[:, 0], batch.reward)
        if self.task.action_spec.discrete:
            return functional.cross_entropy(self.actor(inputs), advised), critic_loss
        return functional.mse_loss(self.actor(inputs).tanh(), advised), critic_loss

    def _learn(self, count: int, replays: list[StepReplay], rng: np.random.Generator) -> None:
        """The replays fill equal shares of each batch."""
        settings = self.settings
        size = settings.batch_size // len(replays)
        shares = [one.batches(count, size, rng, np.asarray, 1.0, window=settings.window or 1) for one in replays]
        for parts in zip(*shares, strict=True):
            actor_loss, critic_loss = self.losses_for(Batch(*map(torch.cat, zip(*parts, strict=True))))
            self.student.minimise(actor_loss + settings.critic_weight * critic_loss)
            self.report(actor_loss=actor_loss, critic_loss=critic_loss)
        self.updates += count

    def _newest(self, teacher: Teacher) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        kept: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque()
        steps = 0
        for episode in teacher.stored_episodes():
            kept.append(episode)
            steps += len(episode[1])
            while steps - len(kept[0][1]) >= self.settings.stored_steps:
                steps -= len(kept.popleft()[1])
        return kept

    def _labelled(self, teacher: Teacher, states: np.ndarray, actions: np.ndarray) -> Packed:
        policy = self.policy
        advised, values = teacher.actions_and_values(states[:-1], actions)
        taken = policy.encoded(actions)
        records = np.pad(policy.records(states[:-1], taken, states[1:]), [(1, 0), (0, 0)])
        seen = np.concatenate([normalised(states, policy.mean, policy.std), records], 1)
        mean, std = (float(tensor[-1]) for tensor in self.scales.mean_and_std())
        both = np.concatenate([taken, policy.encoded(advised)], 1)
        return self.played.pack(seen, both, (values - mean) / std, np.zeros(len(values), bool))

    def _play(self, task: Task, seeds: list[int], rng: np.random.Generator) -> list[Episode]:
        policy = self.policy
        noise = self.settings.noise
        lockstep = Lockstep()
        memory = np.zeros((len(seeds), policy.memory_size), np.float32)

        def choose(observations: Observations) -> np.ndarray:
            running = lockstep.running
            states = task.observation_spec.features(observations)
            actions, window = policy.decide(states, memory[running] * (lockstep.time > 0))
            if policy.action_spec.discrete:
                others = rng.integers(policy.action_spec.size, size=len(actions))
                actions = np.where(rng.random(len(actions)) < noise, others, actions)
            else:
                actions = rng.normal(actions, noise).clip(-1, 1).astype(np.float32)
            memory[running] = policy.remembered(states, actions, window)
            return actions

        return play(task.envs, seeds, task.horizon, choose, policy.action_spec.to_task_units, lockstep)
