"""The one cycle of every algorithm: collect whole episodes, store them, update, publish the policy."""

import collections
import dataclasses
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from her.engine.context import Context
from her.engine.device import denormals_flushed
from her.engine.divergence import require_finite
from her.engine.seeding import Purpose, stream
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State

_COUNTERS = ("steps", "steps_before", "updates", "cycles", "losses", "unstable_episodes", "largest_step")
_DRIFT_CHECK_CYCLES = 20
_OFFLINE_UPDATES = 100  # a cycle
_RECORDED_AT_ONCE = 200  # episodes


class Agent:
    """Every rank holds one, and makes every call but `state` in the same order.

    A subclass writes `explore`, `store`, `update` and `snapshot`. Checkpoints hold its `tensors`, and the
    attributes that it lists in `SAVED`.
    """

    SAVED: ClassVar[tuple[str, ...]] = ()  # each holds an array or a JSON value
    PUBLISHED: ClassVar[tuple[str, ...]] = ("policy", "updates")  # what the learners tell the other ranks
    policy: Any
    q_range: tuple[float, float] | None = None  # what the critic's targets are clipped to, if anything

    def __init__(self, task: Task, context: Context, saved: State | None) -> None:
        self.task = task
        self.tasks = [task]  # what an evaluation plays, in turn
        self.context = context
        self.world = context.world
        self.group = context.group  # the learners
        self.saved = saved or {}
        self.steps = self.steps_before = self.updates = self.cycles = self.unstable_episodes = 0
        self.largest_step: np.ndarray | None = None  # for the policy
        self.losses: dict[str, float] = {}  # and other metrics, of the latest cycle
        self.tensors: dict[str, Tensor] = {}  # the same on all learners
        self._played: list[list[Episode]] = []
        self.reports: dict[str, list[Any]] = collections.defaultdict(list)
        self._dealt = 0
        self._drifted = False

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        """This rank's episodes for the cycle. It may use no collective."""
        raise NotImplementedError

    def pack(self, episodes: list[Episode]) -> list[Any]:
        """Readies each episode for `store`, on the rank that played it. It may use the collectives of `world`."""
        return episodes

    def store(self, packed: list[Any]) -> None:
        """Takes this learner's share of the cycle. `steps` already counts it."""
        raise NotImplementedError

    def update(self, rng: np.random.Generator) -> None:
        """All learners must make equally many updates."""
        raise NotImplementedError

    def snapshot(self) -> Any:
        """The policy as it is now."""
        raise NotImplementedError

    def take_recorded(self, episodes: list[Episode]) -> None:
        """Stores some of an offline run's episodes. Every rank gets them all, at each start."""
        packed = self.pack(episodes)
        with self.world.together():
            self.store(packed)

    def start_new_run(self) -> None:
        """Takes in what only a new run reads, such as demonstrations."""

    def why_stalled(self) -> str | None:
        """A likely cause and its remedy, if it knows one."""

    def ready(self, played: list[list[Episode]] | None = None) -> Self:
        """Ends construction. `played` holds this rank's episodes of the first cycles, if the probe played any."""
        self._played = list(played or [])
        for start in range(0, len(self.task.recorded), _RECORDED_AT_ONCE):
            self.take_recorded(self.task.recorded[start : start + _RECORDED_AT_ONCE])
        if self.saved:
            for name in (*_COUNTERS, *self.SAVED):
                setattr(self, name, self.saved.get(name, getattr(self, name)))
            self._load_tensors(self.saved)
        else:
            self._load_tensors(self.group.broadcast(self._arrays()))
            self.start_new_run()
        self._publish()
        return self

    def cycle(self) -> None:
        """It ends between episodes, where a checkpoint may be taken."""
        (self._learn_offline if self.task.recorded else self._play_and_learn)()
        self._end_cycle()
        # No checkpoint may fall among the probe's cycles, since a resume does not probe again.
        while self._played:
            self._play_and_learn()
            self._end_cycle()

    def capacity(self, wanted: int) -> int:
        """The steps that a replay must hold."""
        return sum(len(episode) + 1 for episode in self.task.recorded) or wanted

    def stream(self, purpose: Purpose, *more: int) -> np.random.Generator:
        """Random numbers for this rank and cycle."""
        return stream(self.context.seed, purpose, self.world.rank, self.cycles, *more)

    def report(self, **values: Tensor | float) -> None:
        """Metrics, which are averaged over the cycle and the ranks."""
        for name, value in values.items():
            self.reports[name].append(value.detach() if isinstance(value, Tensor) else float(value))

    def state(self) -> State:
        """What the constructor takes back as `saved`. Asked of rank 0, whose state is every learner's."""
        layout = {"layout": [self.world.size, self.context.learners]}
        return self._arrays() | layout | {name: getattr(self, name) for name in (*_COUNTERS, *self.SAVED)}

    def experience(self) -> Iterator[State]:
        """This rank's stored experience, in bounded chunks."""
        return iter(())

    def absorb(self, chunk: State, owner: int) -> None:
        """Is shown each saved chunk, with the rank that saved it."""

    def share_of(self, chunk: State, owner: int) -> slice | None:
        """This rank's episodes in a saved chunk. With other ranks than before, they are dealt out afresh."""
        rank = self.world.rank
        learners = self.context.learners
        if not self.context.learns:
            return None
        if self.saved["layout"] == [self.world.size, learners]:
            return slice(None) if owner == rank else None
        first = (rank - self._dealt) % learners
        self._dealt += len(chunk["lengths"])
        return slice(first, None, learners)

    def _learn_offline(self) -> None:
        """Nothing is played, so `steps` counts the updates."""
        self.steps_before = self.steps
        self.steps = int(min(self.steps + _OFFLINE_UPDATES, self.context.budget))
        with self.world.together():
            self._update()

    def _play_and_learn(self) -> None:
        context = self.context
        world = self.world
        with world.together():
            if self._played:
                episodes = self._played.pop(0)
            else:
                episodes = self.explore(self.stream(Purpose.EXPLORATION)) if context.collects else []
            # Separate learners train on earlier episodes meanwhile, so the policy lags by exactly one cycle.
            if context.split and context.learns and self.steps:
                self._update()
        stable = [episode for episode in episodes if not episode.unstable]
        packed = self.pack(stable)
        self._measure_steps(stable)
        steps, dropped, counts = zip(
            *world.allgather((sum(map(len, episodes)), len(episodes) - len(stable), len(stable))), strict=True
        )
        self.steps_before = self.steps
        self.steps += sum(steps)
        self._count_unstable(sum(dropped))
        if context.split:
            packed = self._deal(packed, sum(counts[: world.rank]))
        # Learners move in step, so a cycle that leaves one of them nothing is skipped by all.
        enough = sum(counts) >= context.learners if context.split else all(counts)
        with world.together():
            if context.learns and enough:
                self.store(packed)
                if not context.split:
                    self._update()

    def _measure_steps(self, episodes: list[Episode]) -> None:
        """A policy that remembers tells a new episode by a reading that changes more than any did in training."""
        spec = self.policy.observation_spec
        if self.policy.remembers and spec.form != "image":
            own = [np.abs(np.diff(spec.numbers(episode.observations), axis=0)).max(0) for episode in episodes]
            steps = [step for shares in self.world.allgather(own) for step in shares]
            steps += [] if self.largest_step is None else [self.largest_step]
            self.largest_step = np.max(steps, 0) if steps else None

    def _end_cycle(self) -> None:
        self.cycles += 1
        if self.cycles % _DRIFT_CHECK_CYCLES == 0 and self.context.learns:
            self._undo_drift()
        self._publish()
        self._average_reports()

    def _update(self) -> None:
        # The caller may have turned gradients off. Divergence is reported after the cycle.
        with torch.enable_grad(), denormals_flushed(), np.errstate(all="ignore"):
            self.update(self.stream(Purpose.SAMPLING))

    def _deal(self, packed: list[Any], earlier: int) -> list[Any]:
        """Hands the cycle's episodes to the learners in turn. `earlier` were played by lower ranks."""
        learners = self.context.learners
        mine = []
        for learner in range(learners):
            for share in self.world.gather(packed[(learner - earlier) % learners :: learners], root=learner):
                mine += share
        return mine

    def _publish(self) -> None:
        if self.context.learns:
            self.policy = dataclasses.replace(self.snapshot(), largest_step=self.largest_step)
        if self.context.split:
            news = {name: getattr(self, name) for name in self.PUBLISHED} if self.world.rank == 0 else {}
            vars(self).update(self.world.broadcast(news))

    def _count_unstable(self, dropped: int) -> None:
        if dropped and not self.unstable_episodes:
            self.world.note(
                "warning: MuJoCo found a simulation unstable and reset it. Such episodes are left out of training, "
                "and metrics.csv counts them as unstable_episodes. If there are many, shorten the model's time step."
            )
        self.unstable_episodes += dropped
        if self.unstable_episodes:
            self.report(unstable_episodes=self.unstable_episodes)

    def _undo_drift(self) -> None:
        """Different processors may round the same update differently."""
        if self.group.size == 1:
            return
        arrays = self._arrays()
        checksums = self.group.allgather([zlib.crc32(array.tobytes()) for array in arrays.values()])
        if checksums.count(checksums[0]) < len(checksums):
            self._load_tensors(self.group.broadcast(arrays))
            if not self._drifted:
                self.world.note("note: the learners' weights drift apart, so all take rank 0's now and then.")
            self._drifted = True

    def _arrays(self) -> State:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.tensors.items()}

    def _load_tensors(self, arrays: State) -> None:
        for name, tensor in self.tensors.items():
            if name not in arrays or arrays[name].shape != tensor.shape:
                raise InputError(
                    f"The networks differ from the checkpoint's, or between ranks, in their {name}. "
                    "Restore the code of your networks as it was, or start a new run."
                )
            tensor.copy_(torch.from_numpy(arrays[name]))

    def _average_reports(self) -> None:
        own = {name: float(sum(values) / len(values)) for name, values in self.reports.items()}
        self.reports.clear()
        everyone = self.world.allgather(own)
        for name in dict.fromkeys(name for reports in everyone for name in reports):
            self.losses[name] = float(np.mean([reports[name] for reports in everyone if name in reports]))
        with self.world.together():
            require_finite(self.losses, self.tensors, self.updates)
