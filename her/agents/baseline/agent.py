"""What the algorithms outside the hindsight family add to the cycle: networks, replay, and a head start."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.baseline.settings import NetworkSettings, ReplaySettings
from her.agents.cycle import Agent
from her.datasets.reading import read_dataset
from her.engine.context import Context
from her.engine.optimiser import Optimiser
from her.engine.seeding import Purpose, episode_seeds, stream
from her.envs import fit
from her.envs.rollout import Episode, Lockstep, play
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.networks.layered import ConvNet
from her.networks.mlp import Mlp, copy_layers
from her.networks.normaliser import Normaliser
from her.policies.loading import load_policy
from her.policies.observations import Observations
from her.policies.plain_policy import PlainPolicy
from her.policies.policy import Layers
from her.replay.chunks import chunks, unpack
from her.replay.rows import Columns
from her.replay.steps import StepReplay

Chooser = Callable[[Observations], np.ndarray]

_MIN_STD = 0.01


class BaselineAgent(Agent):
    """Checkpoints also hold whatever `optimiser` and `replay` return."""

    # Why separate learners make no sense, if they don't.
    NEEDS_OWN_EPISODES: ClassVar[str | None] = None
    network: Mlp | ConvNet  # the one that a trained policy can replace

    def __init__(self, settings: NetworkSettings, task: Task, context: Context, saved: State | None) -> None:
        with context.world.together():
            if context.split and self.NEEDS_OWN_EPISODES:
                raise InputError(
                    f"Every rank must play and learn, since {self.NEEDS_OWN_EPISODES}. Leave out --learners."
                )
            if context.collectors < context.learners:
                raise InputError("This algorithm needs a rank that plays for each learner. Lower --learners.")
        super().__init__(task, context, saved)
        self.weights_rng = stream(context.seed, Purpose.WEIGHTS)
        width = 1 if task.observation_spec.form == "image" else task.observation_spec.feature_shape[0]
        self.normaliser = Normaliser(width, _MIN_STD, torch.device("cpu"))
        self.tensors["normaliser"] = self.normaliser.moments
        self._one_hot = task.observation_spec.is_one_hot()
        self._network_settings = settings
        self._most_learners = max(self.saved.get("most_ranks", 0), context.learners)
        self._optimisers: list[Optimiser] = []
        self._replays: dict[str, StepReplay] = {}

    def start_new_run(self) -> None:
        if path := getattr(self._network_settings, "init_from", None):
            self._start_from(self.world.on_rank_0(lambda: self._fitting_policy(path)))
        if name := getattr(self._network_settings, "demos", None):
            # They enter replay like any other episodes, and every learner gets them all.
            packed = self.pack(self.world.on_rank_0(lambda: read_dataset(name, self.task)))
            with self.world.together():
                if self.context.learns:
                    self.store(packed)

    def play(
        self,
        new_chooser: Callable[[], Chooser],
        decode: Callable[[np.ndarray], np.ndarray],
        alone: bool = False,
        horizon: int | None = None,
    ) -> list[Episode]:
        """Episodes of `cycle_steps` in all: side by side, or `alone` if the chooser remembers."""
        horizon = horizon or self.task.horizon
        wanted: float = self._network_settings.cycle_steps
        left = self.context.steps_left(self.steps)
        # The last cycle may pass the budget by the length of one episode, so only a longer cycle is shortened.
        room = left + horizon
        wanted = min(wanted, left) if wanted > horizon else wanted
        episodes: list[Episode] = []
        while (played := sum(map(len, episodes))) < wanted:
            typical = played / len(episodes) if episodes else horizon
            count = 1 if alone else min(max(round((wanted - played) / typical), 1), self.task.envs.width)
            position = self.world.rank, self.cycles, len(episodes)
            self.policy.reset()
            seeds = episode_seeds(count, self.context.seed, Purpose.TRAINING, *position)
            episodes += play(self.task.envs, seeds, horizon, new_chooser(), decode, Lockstep(room - played))
        return episodes

    def updates_due(self, settings: ReplaySettings) -> int:
        if self.task.recorded:
            return self.steps - self.steps_before
        period = settings.update_every * self.context.collectors  # the steps are summed over the ranks that play
        return max(self.steps // period - max(self.steps_before, settings.warm_up) // period, 0)

    def mlp(self, inputs: int, outputs: int, last_scale: float = 1.0) -> Mlp:
        mlp = Mlp([inputs, *self._network_settings.hidden, outputs], self.weights_rng)
        mlp.weights[-1].data.mul_(last_scale)
        return mlp

    def optimiser(self, name: str, networks: Sequence[nn.Module], targets: Sequence[nn.Module] = ()) -> Optimiser:
        settings = self._network_settings
        optimiser = Optimiser(networks, targets, settings.learning_rate, self.context, settings.max_grad_norm)
        self.tensors |= {f"{name}.{key}": tensor for key, tensor in optimiser.tensors().items()}
        self._optimisers.append(optimiser)
        return optimiser

    def replay(self, name: str, columns: Columns, capacity: int, **options: Any) -> StepReplay:
        # After a resume with fewer learners each replay grows, so that no saved episode is dropped.
        capacity = self.capacity(math.ceil(capacity * self._most_learners / self.context.learners))
        with self.world.together():
            self._replays[name] = StepReplay(columns, capacity, self.task.horizon, self.context, **options)
        return self._replays[name]

    def observe(self, features: Sequence[np.ndarray]) -> None:
        """Lets every rank's normaliser see these rows."""
        if self.task.observation_spec.form != "image":
            self.normaliser.update(torch.from_numpy(np.concatenate(features)), self.group)

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = (tensor.numpy() for tensor in self.normaliser.mean_and_std())
        if self._one_hot.any():  # a rare value would become a huge input
            mean[self._one_hot] = 0
            std[self._one_hot] = 1
        return mean, std

    def plain_policy(self, layers: Layers, **options: Any) -> PlainPolicy:
        return PlainPolicy(self.task.observation_spec, self.task.action_spec, *self.mean_and_std(), layers, **options)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.context.device)

    def features(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """Each episode's inputs [T + 1, ...], before normalisation."""
        return [self.task.observation_spec.features(episode.observations) for episode in episodes]

    def state(self) -> State:
        return super().state() | {"most_ranks": self._most_learners}

    def experience(self) -> Iterator[State]:
        replays = {} if self.task.recorded else self._replays
        return (chunk | {"replay": name} for name, replay in replays.items() for chunk in chunks(replay.store))

    def absorb(self, chunk: State, owner: int) -> None:
        if share := self.share_of(chunk, owner):
            self._replays[chunk["replay"]].store.add(unpack(chunk)[share])

    def _fitting_policy(self, path: str) -> PlainPolicy:
        trained = load_policy(path)
        own = self.snapshot()
        if not isinstance(trained, PlainPolicy) or (trained.squashed, trained.support) != (own.squashed, own.support):
            raise InputError(
                f"The policy in init_from is from {trained.origin.get('algo')}, and its outputs mean something else "
                "than this run's. Start from a run of the same algorithm, with the same value distribution."
            )
        fit.require_fit(self.task, trained)
        theirs, ours = ([weight.shape for weight, _ in one.convolutions + one.layers] for one in (trained, own))
        if theirs != ours:
            raise InputError(
                f"The policy in init_from has another network than this run. To match it, add --hidden-size "
                f"{len(trained.layers[0][1])} --hidden-layers {len(trained.layers) - 1}, and keep its --frames."
            )
        return trained

    def _start_from(self, trained: PlainPolicy) -> None:
        copy_layers(trained.convolutions + trained.layers, self.network.layers())
        self.normaliser.start_from(trained.mean, trained.std)
        for optimiser in self._optimisers:
            if optimiser.targets:
                optimiser.move_targets(0)
