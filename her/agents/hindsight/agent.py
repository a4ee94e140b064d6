"""Runs a learner on hindsight replay. `explore`, `store`, `update` and `snapshot` are one cycle."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from her.agents.cycle import Agent
from her.agents.hindsight import demos, warm_start
from her.agents.hindsight.aid import Aid
from her.agents.hindsight.batches import Batches
from her.agents.hindsight.collector import collect
from her.agents.hindsight.learner import Learner
from her.agents.hindsight.memory import require_room
from her.agents.hindsight.parts import Parts
from her.agents.hindsight.settings import MOST_UPDATES_AT_ONCE, HindsightSettings
from her.agents.hindsight.snapshots import Snapshots
from her.agents.hindsight.updates import Updates
from her.agents.hindsight.vision import ImageInputs
from her.datasets.reading import read_dataset
from her.engine.context import Context
from her.engine.seeding import Purpose, episode_seeds, stream
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.goals.point import GOAL_KEYS, Reading
from her.policies.goal_policy import GoalPolicy
from her.replay.chunks import chunks, unpack
from her.replay.hindsight import RewardFunction
from her.replay.rows import Ending, Packed
from her.replay.store import ReplayBuffer
from her.rewards.check import RewardCheck


class HindsightAgent(Agent):
    """With `--learners`, a rank either plays or learns. Only one that learns has `batches` and `updater`."""

    PUBLISHED = (*Agent.PUBLISHED, "exploring_policy", "q_range")
    exploring_policy: GoalPolicy  # the latest actor; `policy` may be an average

    def __init__(
        self,
        learner: type[Learner],
        aids: Sequence[type[Aid]],
        settings: HindsightSettings,
        task: Task,
        context: Context,
        saved: State | None,
        reward_check: RewardCheck | None = None,
    ) -> None:
        """`reward_check` is another learner's, if that one packs the episodes."""
        super().__init__(task, context, saved)
        self.settings = settings
        self._capacity = self.capacity(settings.replay_size)
        if saved and not task.recorded:
            # With fewer learners than before, each replay grows, so that no saved episode is dropped.
            self._capacity = max(self._capacity, -(-saved["replay_size"] * saved["layout"][1] // context.learners))
        with self.world.together():
            if context.collectors * (settings.episodes_per_cycle or 1) < context.learners:
                raise InputError(
                    f"A cycle has too few episodes for {context.learners} learners. "
                    "Raise episodes_per_cycle, or lower --learners."
                )
            self.reward_check = None if task.as_shipped else reward_check or RewardCheck(task, settings.trust_reward)
            reward_function = self.reward_check.reward_function if self.reward_check else task.robot
            assert reward_function
            self.reward_function: RewardFunction = reward_function
            if self.reward_check and not reward_check:
                self.reward_check.check_at_start(self.saved.get("findings"))
            self.parts = Parts(settings, task, self.world, aids)
            self.columns = self.parts.columns
            self.parts.restore_aids(self.saved)
        shown = demos.saved_demos(saved) if saved else self.world.on_rank_0(self._read_demos)
        with self.world.together():
            if context.learns:
                self._build_learner(learner, shown)
        if self.reward_check:
            self.reward_check.share(self.world)

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        return self.play(self.cycles, rng)

    def play(self, cycle: int, rng: np.random.Generator, referees: Sequence[Aid] | None = None) -> list[Episode]:
        context = self.context
        count = context.episodes_left(self.steps, self.settings.episodes_per_cycle or 1, self.task.horizon)
        seeds = episode_seeds(count, context.seed, Purpose.TRAINING, self.world.rank, cycle)
        return collect(self.task, self.exploring_policy, self.parts, seeds, self.steps, rng, referees)

    def observe(self, episodes: list[Episode]) -> None:
        for aid in self.parts.aids:
            self.report(**aid.observe(episodes) or {})

    def pack(self, episodes: list[Episode]) -> list[Packed]:
        self.observe(episodes)
        if self.reward_check:
            return self.reward_check.pack(episodes, self.columns, self.world)
        # No goal ends a robot's episode, so one that has ended has failed.
        return [self.columns.pack(one, Ending.FAILURE if one.terminated else Ending.NONE) for one in episodes]

    def store(self, packed: list[Packed]) -> None:
        self.batches.take(packed, self.stream(Purpose.SAMPLING, 0), self.group)

    def update(self, rng: np.random.Generator) -> None:
        if not all(self.group.allgather(self.batches.store.steps > 0)):
            return
        settings = self.settings
        rate = settings.updates_per_step / self.context.collectors
        count = settings.updates_per_cycle or max(round(rate * self.steps) - round(rate * self.steps_before), 1)
        if self.task.recorded:
            count = self.steps - self.steps_before
        # A long episode's updates are made in rounds, whose batches fit in memory.
        most = settings.updates_per_cycle or MOST_UPDATES_AT_ONCE
        for number, done in enumerate(range(0, count, most)):
            self.learn(min(most, count - done), self.stream(Purpose.SAMPLING, 1, *([number] if number else [])))
        self.snapshots.average_in(1 / max(settings.average_share * self.cycles, 1))

    def learn(self, count: int, rng: np.random.Generator) -> None:
        """Samples `count` batches, and makes one update with each."""
        batches = self.batches
        returns = batches.returns
        sampled = batches.sample(count, rng)
        returns.share(self.group)
        self.learner.bounds.copy_(torch.tensor(returns.clip(self.settings.return_min, self.settings.return_max)))
        metrics = self.updater.learn(sampled, self.updates)
        self.updates += count
        if "td_errors" in batches.store.extras:  # a sampler has asked for them
            batches.set_errors(self.updater.errors(sampled))
        self.report(**metrics | {"mean_q": returns.to_task_units(metrics["mean_q"])})
        if (share := batches.hindsight.success_share) is not None:
            self.report(relabelled_success=share.item())

    def snapshot(self) -> GoalPolicy:
        self.exploring_policy = self.snapshots.policy(averaged=False)
        low, high = map(self.batches.returns.to_task_units, self.learner.bounds.tolist())
        self.q_range = low, high
        return functools.reduce(lambda policy, aid: aid.finish(policy), self.parts.aids, self.snapshots.policy(True))

    def why_stalled(self) -> str | None:
        return next(filter(None, (aid.why_stalled() for aid in reversed(self.parts.aids))), None)

    def start_new_run(self) -> None:
        trained = self.world.on_rank_0(lambda: warm_start.policy_for(self.settings, self.task))
        with self.world.together():
            if self.context.learns and trained:
                warm_start.start_from(trained, self.updater, self.batches.normaliser)
                self.snapshots.average_in(1)
            if self.context.learns:
                self.batches.take_demos(self.stream(Purpose.SAMPLING, 2), self.group)

    def take_recorded(self, episodes: list[Episode]) -> None:
        with self.world.together():
            packed = self._packed_recordings("the dataset", episodes)
        if self.reward_check:
            self.reward_check.share(self.world)
        with self.world.together():
            self.store(packed)

    def state(self) -> State:
        state: State = {"replay_size": self._capacity}
        state["findings"] = self.reward_check.reward_function.findings if self.reward_check else {}
        state |= demos.demos_state(self.batches.demos) if self.batches.demos else {}
        return super().state() | state | self.learner_state()

    def learner_state(self) -> State:
        returns = self.batches.returns
        return {"reward_range": returns.ongoing, "final_range": returns.final} | self.parts.aid_state()

    def experience(self) -> Iterator[State]:
        if self.context.learns and not self.task.recorded:
            yield from chunks(self.batches.store)
        yield from self.parts.own.states()

    def absorb(self, chunk: State, owner: int) -> None:
        if "part" in chunk:
            # A rank that is new takes the state of an earlier one.
            if owner == self.world.rank % self.saved["layout"][0]:
                self.parts.own.restore(chunk)
        elif share := self.share_of(chunk, owner):
            self.batches.store.add(unpack(chunk)[share])

    def stored_episodes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        share = self.settings.action_range
        for rows, *_ in self.batches.store.episodes():
            observations = {key: rows[:, span] for key, span in self.columns.parts.items()}
            yield self.task.observation_spec.features(observations), rows[:-1, self.columns.action] * share

    def actions_and_values(self, features: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        policy = self.policy
        observation, goal, offset = np.split(features, [self.columns.achieved.start, self.columns.achieved.stop], 1)
        seen = dict(zip(GOAL_KEYS, (observation, goal - offset, goal.copy()), strict=True))
        memory = np.zeros((1, sum(planner.memory_size for planner in policy.planners)), np.float32)
        for step in range(len(features) if policy.planners else 0):
            planned, memory = policy.planned({key: rows[step, None] for key, rows in seen.items()}, memory)
            seen["desired_goal"][step] = planned["desired_goal"]
        actions = actions / policy.action_range
        history = policy.history and policy.history.of_episode(policy.reading(seen), actions)
        inputs = policy.inputs.compute(np, Reading(observation, seen["achieved_goal"], seen["desired_goal"], history))
        inputs = policy.inputs.normalise_(np, inputs, policy.mean, policy.std, policy.whitening)
        inputs = np.pad(inputs, [(0, 0), (0, self.parts.aid_inputs)])
        self.learner.critics.eval()
        actions = policy.inputs.goal.actions_into_frame(
            seen["achieved_goal"], seen["desired_goal"], actions.clip(-1, 1)
        )
        with torch.no_grad():
            values = self.learner.value(torch.from_numpy(inputs), torch.from_numpy(actions))[:, 0].numpy()
        return policy.action_range * policy.actions(seen, history), self.batches.returns.to_task_units(values)

    def _build_learner(self, kind: type[Learner], shown: list[Packed]) -> None:
        settings, task, context, parts = self.settings, self.task, self.context, self.parts
        # Users' rewards and parts are NumPy code, so their replay stays on the host.
        device = context.device if task.as_shipped and not parts.own.read_replay else torch.device("cpu")
        rows = ReplayBuffer.rows_for(self._capacity, task.horizon)
        require_room(parts, task, context, device, rows, kind.count_critics(settings))
        store = ReplayBuffer(self.columns, self._capacity, task.horizon, device)
        demo_store = demos.demo_store(shown, self.columns, device) if shown else None
        self.batches = batches = Batches(settings, task, parts, self.reward_function, store, demo_store)
        batches.returns.ongoing = tuple(self.saved.get("reward_range", (0.0, 0.0)))
        batches.returns.final = tuple(self.saved.get("final_range", (0.0, 0.0)))
        images = None
        if task.observation_spec.images:
            images = ImageInputs(task, parts, batches.images, stream(context.seed, Purpose.WEIGHTS, 1), context.device)
        self.updater = Updates(kind, settings, parts.layout, context, images)
        self.learner = self.updater.learner
        self.snapshots = Snapshots(task, parts, self.updater, batches.normaliser)
        self.tensors = self.updater.tensors() | self.snapshots.tensors() | {"normaliser": batches.normaliser.moments}
        if settings.whiten:
            self.tensors["normaliser_products"] = batches.normaliser.products

    def _read_demos(self) -> list[Packed]:
        name = self.settings.demos
        return self._packed_recordings(f"the dataset {name}", read_dataset(name, self.task)) if name else []

    def _packed_recordings(self, name: str, episodes: list[Episode]) -> list[Packed]:
        return demos.packed_recordings(name, episodes, self.task, self.columns, self.reward_function, self.reward_check)
