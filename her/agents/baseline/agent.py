"""The cycle of these algorithms: every rank plays whole episodes, then all learn together."""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.baseline.optimiser import Optimiser
from her.agents.baseline.settings import NetworkSettings
from her.engine.context import Context
from her.engine.device import denormals_flushed
from her.engine.divergence import require_finite
from her.envs.rollout import Episode, play
from her.envs.task import Task
from her.errors import InputError
from her.networks.mlp import Mlp
from her.networks.normaliser import Normaliser
from her.policies.observations import Observations
from her.replay.steps import StepReplay
from her.replay.store import Columns
from her.seeding import Purpose, episode_seeds, stream
from her.storage import State

Chooser = Callable[[Observations], np.ndarray]

_MIN_STD = 0.01


class BaselineAgent:
    """An algorithm writes `explore`, `learn` and `snapshot`, and names in `SAVED` what else a checkpoint needs."""

    SAVED: tuple[str, ...] = ()  # attributes that hold arrays or JSON values
    policy: Any

    def __init__(self, settings: NetworkSettings, task: Task, context: Context, saved: State | None) -> None:
        with context.world.together():
            if context.split:
                raise InputError("With this algorithm every rank both plays and learns. Leave out --learners.")
        self.steps = self.steps_before = self.updates = self.cycles = 0
        self.losses: dict[str, float] = {}
        self.task, self.context, self.world = task, context, context.world
        self.envs = task.envs
        self.weights_rng = stream(context.seed, Purpose.WEIGHTS)
        width = 1 if task.observation_spec.form == "image" else task.observation_spec.feature_shape[0]
        self.normaliser = Normaliser(width, _MIN_STD, torch.device("cpu"))
        self.tensors: dict[str, Tensor] = {"normaliser": self.normaliser.moments}
        self._network_settings, self._saved = settings, saved or {}
        self._most_ranks = max(self._saved.get("most_ranks", 0), self.world.size)
        self._replays: dict[str, StepReplay] = {}
        self._reports: dict[str, list[Any]] = collections.defaultdict(list)
        self._dealt = 0

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        """This rank's episodes for the cycle. It may use no collective."""
        raise NotImplementedError

    def learn(self, episodes: list[Episode], rng: np.random.Generator) -> None:
        """`steps` already counts the episodes. All ranks must make equally many updates."""
        raise NotImplementedError

    def snapshot(self) -> Any:
        """The policy as it is now."""
        raise NotImplementedError

    def ready(self) -> Self:
        """Ends construction."""
        if self._saved:
            for name in self._saved_names():
                setattr(self, name, self._saved[name])
            for name, tensor in self.tensors.items():
                tensor.copy_(torch.from_numpy(self._saved[name]))
        self.policy = self.snapshot()
        return self

    def cycle(self) -> None:
        seed, position = self.context.seed, (self.world.rank, self.cycles)
        with self.world.together():
            episodes = self.explore(stream(seed, Purpose.EXPLORATION, *position))
        self.steps_before = self.steps
        self.steps += sum(self.world.allgather(sum(map(len, episodes))))
        with torch.enable_grad(), denormals_flushed():  # the caller may have turned gradients off
            self.learn(episodes, stream(seed, Purpose.SAMPLING, *position))
        self._average_reports()
        self.cycles += 1
        self.policy = self.snapshot()

    def play(
        self,
        new_chooser: Callable[[], Chooser],
        decode: Callable[[np.ndarray], np.ndarray],
        alone: bool = False,
        horizon: int | None = None,
    ) -> list[Episode]:
        """Episodes of `cycle_steps` in all: side by side, or `alone` if the chooser remembers."""
        horizon, left = horizon or self.task.horizon, self.context.steps_left(self.steps)
        wanted = min(self._network_settings.cycle_steps, left)
        episodes: list[Episode] = []
        while (played := sum(map(len, episodes))) < wanted:
            typical = played / len(episodes) if episodes else horizon
            count = 1 if alone else min(max(round((wanted - played) / typical), 1), self.envs.width)
            position = self.world.rank, self.cycles, len(episodes)
            self.policy.reset()
            seeds = episode_seeds(count, self.context.seed, Purpose.TRAINING, *position)
            episodes += play(self.envs, seeds, horizon, new_chooser(), decode, left - played + horizon)
        return episodes

    def mlp(self, inputs: int, outputs: int, last_scale: float = 1.0) -> Mlp:
        mlp = Mlp([inputs, *self._network_settings.hidden, outputs], self.weights_rng)
        mlp.weights[-1].data.mul_(last_scale)
        return mlp

    def optimiser(self, name: str, networks: Sequence[nn.Module], with_targets: bool = False) -> Optimiser:
        settings = self._network_settings
        optimiser = Optimiser(networks, settings.learning_rate, settings.max_grad_norm, self.context, with_targets)
        self.tensors |= {f"{name}.{key}": tensor for key, tensor in optimiser.tensors().items()}
        return optimiser

    def replay(self, name: str, columns: Columns, capacity: int, **options: Any) -> StepReplay:
        # After a resume on fewer ranks each replay grows, so that no saved episode is dropped.
        capacity = math.ceil(capacity * self._most_ranks / self.world.size)
        with self.world.together():
            self._replays[name] = StepReplay(columns, capacity, self.task.horizon, self.context, **options)
        return self._replays[name]

    def observe(self, features: Sequence[np.ndarray]) -> None:
        """Lets every rank's normaliser see these rows."""
        if self.task.observation_spec.form != "image":
            self.normaliser.update(torch.from_numpy(np.concatenate(features)), self.world)

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = (tensor.numpy() for tensor in self.normaliser.mean_and_std())
        if self.task.observation_spec.one_hot:  # a rare value would become a huge input
            one_hot = self.task.observation_spec.is_one_hot()
            mean[one_hot], std[one_hot] = 0, 1
        return mean, std

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.context.device)

    def report(self, **values: Tensor | float) -> None:
        """Metrics, which are averaged over the cycle and the ranks."""
        for name, value in values.items():
            self._reports[name].append(value.detach() if isinstance(value, Tensor) else float(value))

    def state(self) -> State:
        state = {name: tensor.cpu().numpy().copy() for name, tensor in self.tensors.items()}
        layout = {"ranks": self.world.size, "most_ranks": self._most_ranks}
        return state | layout | {name: getattr(self, name) for name in self._saved_names()}

    def experience(self) -> Iterator[State]:
        return (chunk | {"replay": name} for name, replay in self._replays.items() for chunk in replay.chunks())

    def absorb(self, chunk: State, owner: int) -> None:
        rank, size = self.world.rank, self.world.size
        if self._saved["ranks"] != size:
            self._replays[chunk["replay"]].absorb(chunk, slice((rank - self._dealt) % size, None, size))
            self._dealt += len(chunk["lengths"])
        elif owner == rank:
            self._replays[chunk["replay"]].absorb(chunk, slice(None))

    def _saved_names(self) -> tuple[str, ...]:
        return "steps", "updates", "cycles", "losses", *self.SAVED

    def _average_reports(self) -> None:
        own = {name: float(sum(values) / len(values)) for name, values in self._reports.items()}
        self._reports.clear()
        everyone = self.world.allgather(own)
        for name in dict.fromkeys(name for reports in everyone for name in reports):
            self.losses[name] = float(np.mean([reports[name] for reports in everyone if name in reports]))
        with self.world.together():
            require_finite(self.losses, self.tensors, self.updates)
