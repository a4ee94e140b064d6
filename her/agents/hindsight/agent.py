"""The cycle of an off-policy hindsight algorithm: collect whole episodes, store them, update."""

import math
from collections.abc import Callable, Iterator

import torch

from her.agents.hindsight.batches import Batches, BatchLayout, Shapes
from her.agents.hindsight.collector import Collector
from her.agents.hindsight.demos import demo_store, demos_state, load_demos, saved_demos
from her.agents.hindsight.memory import require_memory
from her.agents.hindsight.settings import MOST_AUTO_UPDATES, HindsightSettings
from her.agents.hindsight.trainer import Learner, Trainer
from her.agents.hindsight.warm_start import require_same_network, warm_start
from her.engine.context import Context
from her.envs import fit
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.exploration.motion import travel
from her.policies.goal_policy import GoalPolicy
from her.policies.loading import load_goal_policy
from her.replay.hindsight import RewardFunction
from her.replay.store import Packed, ReplayBuffer, unpack
from her.rewards.check import RewardCheck
from her.robots.rewards import RobotReward
from her.storage import State

_COUNTERS = ("steps", "updates", "cycles", "last_cycle_steps", "losses")
_PUBLISHED = ("policy", "_latest_policy", "updates", "losses", "q_range")
_RECENT_STEPS = 5000  # what moved_share looks back on


class HindsightAgent:
    """Every rank holds one. With `--learners`, a rank has only the collector or only the trainer."""

    def __init__(
        self,
        settings: HindsightSettings,
        task: Task,
        context: Context,
        make_learner: Callable[[BatchLayout], Learner],
        saved: State | None = None,
        critics: int = 1,
    ) -> None:
        self.steps = self.updates = self.cycles = self.last_cycle_steps = 0
        self.losses: dict[str, float] = {}
        self._moved = [0.0, 0.0]  # recent episodes that moved their achieved goal, and all recent ones
        self._settings, self._task, self._context, self._world = settings, task, context, context.world
        self._shapes = shapes = Shapes(task, settings)
        self._capacity, self._dealt = settings.replay_size, 0
        # With fewer learners than before, each replay grows, so that no saved episode is dropped.
        self._same_layout = saved is None or saved["layout"] == [self._world.size, context.learners]
        if saved:
            self._capacity = max(self._capacity, -(-saved["replay_size"] * saved["layout"][1] // context.learners))

        context.group  # noqa: B018 (all ranks form the learners' group together)
        with self._world.together():
            if context.collectors * (settings.episodes_per_cycle or 1) < context.learners:
                raise InputError(
                    f"A cycle has too few episodes for {context.learners} learners. "
                    "Raise episodes_per_cycle, or lower --learners."
                )
            self._reward_check = None if task.robot else RewardCheck(task, settings.trust_reward)
            self._reward_function: RewardFunction = (
                self._reward_check.reward_function if self._reward_check else RobotReward(task.env.unwrapped)
            )
            if self._reward_check:
                self._reward_check.check_at_start()
            # Other tasks' rewards are Python code, so their replay stays on the host.
            replay_device = context.device if task.robot else torch.device("cpu")
            rows = ReplayBuffer.rows_for(self._capacity, task.horizon)
            require_memory(settings, shapes, context, replay_device, rows, critics)
        self._collector = Collector(task, settings, shapes, context) if context.collects else None
        self._played: list[list[Episode]] = []
        demos, trained = self._head_start(saved)
        self._trainer = None
        if context.learns:
            store = ReplayBuffer(shapes.columns, self._capacity, task.horizon, replay_device, shapes.preferences)
            shown = demo_store(demos, shapes.columns, replay_device) if demos else None
            batches = Batches(settings, shapes, self._reward_function, store, shown)
            self._trainer = Trainer(settings, task.horizon, batches, make_learner(shapes.layout), context)
        if saved:
            self._restore(saved)
        self._share_findings()
        with self._world.together():
            if self._trainer and trained:
                warm_start(self._trainer.learner, self._trainer.batches.normaliser, trained)
                self._trainer.average_in(1)
            if self._trainer and demos and not saved:
                self._trainer.take_demos()
        self._publish_policy()

    def start_from(self, cycles: list[list[Episode]]) -> None:
        """Takes the episodes of the first cycles, which the probe has played."""
        self._played = list(cycles)

    def cycle(self) -> None:
        self._one_cycle()
        # No checkpoint may fall among the probe's cycles, since a resume does not probe again.
        while self._played:
            self._one_cycle()

    def _one_cycle(self) -> None:
        if self._context.split:
            # Learners train on earlier cycles' episodes meanwhile, so the policy lags by exactly one cycle.
            with self._world.together():
                episodes = self._collect()
                self._train()
            self._store(episodes)
        else:
            with self._world.together():
                episodes = self._collect()
            self._store(episodes)
            with self._world.together():
                self._train()
        self.cycles += 1
        self._publish_policy()
        self.losses["moved_share"] = self._moved[0] / self._moved[1]

    def state(self) -> State:
        """Called on rank 0, whose state is every learner's."""
        assert self._trainer
        layout = [self._world.size, self._context.learners]
        findings = self._reward_check.reward_function.findings if self._reward_check else {}
        own = {"layout": layout, "replay_size": self._capacity, "findings": findings, "moved": self._moved}
        if self._shapes.read_out:
            own |= self._shapes.read_out.state()
        if self._trainer.batches.demos:
            own |= demos_state(self._trainer.batches.demos)
        return own | {name: getattr(self, name) for name in _COUNTERS} | self._trainer.state()

    def experience(self) -> Iterator[State]:
        return self._trainer.batches.store.chunks() if self._trainer else iter(())

    def absorb(self, chunk: State, owner: int) -> None:
        """Takes this rank's share of a saved chunk, which every rank is shown."""
        rank, learners = self._world.rank, self._context.learners
        if self._trainer and not self._same_layout:
            self._trainer.batches.store.add(unpack(chunk)[(rank - self._dealt) % learners :: learners])
            self._dealt += len(chunk["lengths"])
        elif self._trainer and owner == rank:
            self._trainer.batches.store.add(unpack(chunk))

    def _head_start(self, saved: State | None) -> tuple[list[Packed], GoalPolicy | None]:
        """The demonstrations and the policy to start from. Rank 0 reads them, for a new run only."""
        if saved:
            return saved_demos(saved), None
        settings, demos, trained = self._settings, [], None
        with self._world.together():
            if self._world.rank == 0 and settings.demos:
                demos = load_demos(
                    settings.demos, self._task, self._shapes.columns, self._reward_function, self._reward_check
                )
            if self._world.rank == 0 and settings.init_from:
                trained = load_goal_policy(settings.init_from, "init_from")
                fit.require_fit(self._task, trained)
                require_same_network(trained, settings, self._shapes.recipe)
        return self._world.broadcast((demos, trained))

    def _collect(self) -> list[Episode]:
        if self._played:
            episodes = self._played.pop(0)
        else:
            episodes = self._collector.collect(self._latest_policy, self.cycles, self.steps) if self._collector else []
        if self._reward_check:
            self._reward_check.check(episodes)
        return episodes

    def _store(self, episodes: list[Episode]) -> None:
        self._share_findings()
        with self._world.together():
            columns = self._shapes.columns
            packed = [
                self._reward_check.pack(one, columns) if self._reward_check else columns.pack(one) for one in episodes
            ]
        if self._shapes.read_out:
            self._shapes.read_out.observe(episodes, self._world)
        moved = sum(travel(episode) > self._settings.length_scale for episode in episodes)
        own = sum(map(len, episodes)), moved, len(episodes)
        self.last_cycle_steps, *counts = map(sum, zip(*self._world.allgather(own), strict=True))
        kept = math.exp(-self.last_cycle_steps / _RECENT_STEPS)
        self._moved = [kept * old + new for old, new in zip(self._moved, counts, strict=True)]
        self.steps += self.last_cycle_steps
        if self._context.split:
            packed = self._deal(packed)
        with self._world.together():
            if self._trainer:
                self._trainer.take(packed, self.cycles)

    def _deal(self, packed: list[Packed]) -> list[Packed]:
        """Hands the cycle's episodes to the learners in turn, in rank order."""
        learners, mine = self._context.learners, []
        before = (self._world.rank - learners) * len(packed)
        for learner in range(learners):
            for share in self._world.gather(packed[(learner - before) % learners :: learners], root=learner):
                mine += share
        return mine

    def _train(self) -> None:
        if self._trainer is None:
            return
        if not all(self._context.group.allgather(self._trainer.batches.store.steps > 0)):
            return
        collected = self.last_cycle_steps / self._context.collectors
        updates = self._settings.updates_per_cycle or min(max(round(collected / 2), 1), MOST_AUTO_UPDATES)
        self.losses = self._trainer.train(updates, self.updates, self.cycles, self._shapes.layout.reward)
        self.updates += updates

    def _share_findings(self) -> None:
        if self._reward_check:
            self._reward_check.share(self._world)

    def _publish_policy(self) -> None:
        if trainer := self._trainer:
            mean, std = (tensor.cpu().numpy() for tensor in trainer.batches.normaliser.mean_and_std())
            matrix = trainer.batches.normaliser.whitening()
            whitening = None if matrix is None else matrix.cpu().numpy()
            parts = self._task.observation_spec, self._task.action_spec, self._shapes.recipe, mean, std
            self._latest_policy = GoalPolicy(*parts, trainer.learner.actor.arrays(), whitening)
            self.policy = GoalPolicy(*parts, trainer.average_actor.arrays(), whitening)
            self.q_range = tuple(trainer.learner.bounds.tolist())
        if self._context.split:
            news = {name: getattr(self, name) for name in _PUBLISHED} if self._world.rank == 0 else {}
            vars(self).update(self._world.broadcast(news))

    def _restore(self, saved: State) -> None:
        for name in _COUNTERS:
            setattr(self, name, saved[name])
        self._moved = saved.get("moved", self._moved)
        if self._shapes.read_out:
            self._shapes.read_out.restore(saved)
        if self._reward_check and saved["findings"]:
            self._reward_check.reward_function.adopt([saved["findings"]])
        if self._trainer:
            self._trainer.restore(saved)
