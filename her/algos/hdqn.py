"""Hierarchical DQN (Kulkarni et al. 2016) with unsupervised subgoal discovery (Rafati and Noelle 2019)."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from gymnasium import spaces
from torch import Tensor

from her.agents.baseline import subgoals
from her.agents.baseline.agent import BaselineAgent, Chooser
from her.agents.baseline.q_learning import QLearner, epsilon_greedy
from her.agents.baseline.schedules import linear
from her.agents.baseline.settings import EpsilonSettings
from her.engine.context import Context
from her.engine.seeding import Purpose, episode_seeds, stream
from her.envs import fit
from her.envs.rollout import Episode, play
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.policies.observations import Observations
from her.policies.subgoal_policy import SubgoalPolicy
from her.replay.hindsight import Hindsight
from her.replay.rows import Columns, Ending
from her.replay.view import future
from her.settings.fields import setting, with_default

_TEST_EPISODES = 20
_KNOWN_SHARE = 0.3  # of the meta-controller's random choices; the others are random places


@dataclass(frozen=True)
class HdqnSettings(EpsilonSettings):
    gamma: float = with_default(EpsilonSettings, "gamma", 0.95)
    hidden_layers: int = with_default(EpsilonSettings, "hidden_layers", 3)
    update_every: int = with_default(EpsilonSettings, "update_every", 4)
    polyak: float = with_default(EpsilonSettings, "polyak", 0.97)
    epsilon_end: float = with_default(EpsilonSettings, "epsilon_end", 0.2)
    position_indices: str | None = setting(None, "where the position is in the observation, as 0,1; auto asks the task")
    reach_radius: float | None = setting(
        None, "a subgoal within this is reached; auto is 3% of the diagonal of the positions' bounds", above=0
    )
    subgoal_steps: int = setting(50, "steps after which a subgoal is given up", low=1)
    controller_steps: int = setting(20_000, "steps of reaching random places, before the meta-controller starts", low=1)
    clusters: int = setting(4, "subgoals that are centres of visited places", low=1, high=1000)
    refresh_every: int = setting(5000, "steps between refreshes of the centres", low=1)
    anomalies: int = setting(4, "most subgoals that are places of unusual reward", low=0, high=1000)
    anomaly_deviations: float = setting(3.0, "standard deviations above the mean that make a reward unusual", low=0)
    meta_gamma: float = setting(0.8, "the meta-controller's discount, for each subgoal", low=0, high=1)
    meta_epsilon_steps: int = setting(
        30_000, "as epsilon_steps, for the meta-controller; a new unusual place starts them again", low=1
    )
    meta_every: int = setting(2, "controller updates for each of the meta-controller's", low=1)
    test_every: int = setting(5000, "steps between tests of the controller", low=1)

    def for_task(self, task: Task) -> Self:
        fit.require(task, "hdqn", actions="discrete")
        space = task.env.observation_space
        if not isinstance(space, spaces.Box):
            raise InputError(f"hdqn reads a position from a Box observation, and {task.name}'s is {space}. Wrap it.")
        position = fit.position_indices(task, self.position_indices, space.low.size)
        low, high = (bound.ravel()[position].astype(float) for bound in (space.low, space.high))
        radius = self.reach_radius or 0.03 * float(np.linalg.norm(high - low))
        if not 0 < radius < 1e20:
            raise InputError(f"{task.name}'s positions have no finite bounds to scale by. Set --reach-radius.")
        return dataclasses.replace(self, position_indices=",".join(map(str, position)), reach_radius=radius)


class Attempt(NamedTuple):
    """One subgoal, from the step at which it was chosen until the next was."""

    start: int
    choice: int
    goal: np.ndarray


class IntrinsicReward:
    """The controller's reward: -1 a step until the subgoal is reached, which ends its task."""

    reads_info = False
    hold = 1

    def __init__(self, agent: BaselineAgent) -> None:
        self._agent = agent

    def __call__(self, achieved: Tensor, goal: Tensor, infos: list[str]) -> tuple[Tensor, Tensor]:
        reached = self._agent.policy.reached(achieved, goal)
        return reached.float() - 1, reached


class Hdqn(BaselineAgent):
    Settings = HdqnSettings
    NEEDS_OWN_EPISODES = "subgoals are found and tried in one place"
    SAVED = ("visited", "visits", "centres", "anomalies", "reward_moments", "meta_start")
    policy: SubgoalPolicy

    def __init__(self, settings: HdqnSettings, task: Task, context: Context, saved: State | None) -> None:
        super().__init__(settings, task, context, saved)
        (width,) = task.observation_spec.feature_shape
        self.settings = settings
        self.radius = settings.reach_radius or 0.0
        self.position = fit.position_indices(task, settings.position_indices, width)
        dimensions = len(self.position)
        self.visited = self.centres = self.anomalies = np.zeros((0, dimensions), np.float32)
        self.visits = np.zeros(0)
        self.reward_moments = np.zeros(3)
        self.meta_start = settings.controller_steps  # of its annealing
        self.attempts: dict[int, list[Attempt]] = {}  # of this cycle's episodes, by seed

        self.controller = self.mlp(width + 2 * dimensions, task.action_spec.size)
        self.wandering = settings.clusters + settings.anomalies  # a last choice, never a greedy one: a random place
        self.meta = self.mlp(width, self.wandering + 1)
        self.controller_learner = QLearner(self, "controller", self.controller, settings)
        self.meta_learner = QLearner(self, "meta", self.meta, settings)
        hindsight = Hindsight(IntrinsicReward(self), future, k=2, real_goal_share=0.3)
        self.memory = self.replay("steps", Columns(width, dimensions, 1), settings.replay_size, hindsight=hindsight)
        # Short, because what a choice achieves changes as the controller learns.
        self.meta_memory = self.replay("subgoals", Columns(width, 0, 1), -(-settings.replay_size // 50))

    def snapshot(self) -> SubgoalPolicy:
        found = np.concatenate([self.centres, self.anomalies])
        return SubgoalPolicy(
            self.task.observation_spec,
            self.task.action_spec,
            self.controller.arrays(),
            self.meta.arrays(),
            *self.mean_and_std(),
            position=self.position,
            radius=self.radius,
            patience=self.settings.subgoal_steps,
            subgoals=found if len(found) else np.zeros((1, len(self.position)), np.float32),
            clusters=len(self.centres),
            visited=self.visited,
        )

    def epsilon(self, start: int, span: int) -> float:
        """The share of random choices, which falls over `span` steps from `start`."""
        first, last = self.settings.epsilon_start, self.settings.epsilon_end
        return 1.0 if self.steps < start else linear(first, last, span, self.steps - start)

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        settings = self.settings
        policy = self.policy
        epsilon = self.epsilon(settings.warm_up, settings.epsilon_steps)
        meta_epsilon = self.epsilon(self.meta_start, settings.meta_epsilon_steps)
        self.report(epsilon=epsilon, meta_epsilon=meta_epsilon)
        all_attempts: list[list[Attempt]] = []

        def new_chooser() -> Chooser:
            attempts: list[Attempt] = []
            all_attempts.append(attempts)
            clock = itertools.count()

            def choose(observations: Observations) -> np.ndarray:
                features = policy.observation_spec.features(observations)
                now = next(clock)
                late = not attempts or now - attempts[-1].start >= settings.subgoal_steps
                if late or policy.reached(features[0, self.position], attempts[-1].goal):
                    attempts.append(Attempt(now, *self.next_subgoal(features, meta_epsilon, rng)))
                return epsilon_greedy(policy.action_values(features, attempts[-1].goal[None]), epsilon, rng)

            return choose

        episodes = self.play(new_chooser, policy.action_spec.to_task_units, alone=True)
        self.attempts = {episode.seed: attempts for episode, attempts in zip(episodes, all_attempts, strict=True)}
        return episodes

    def next_subgoal(self, features: np.ndarray, epsilon: float, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        if rng.random() >= epsilon:
            choice = int(self.policy.subgoal_values(features).argmax())
        elif self.cycles and rng.random() < _KNOWN_SHARE:
            choice = int(rng.integers(len(self.policy.subgoals)))
        elif self.cycles:  # rarely visited places first, since that is where a new reward may lie
            rarity = self.visits**-2
            return self.wandering, rng.choice(self.visited, p=rarity / rarity.sum())
        else:
            return self.wandering, features[0, self.position]
        return choice, self.policy.subgoals[choice]

    def store(self, packed: list[Episode]) -> None:
        features = self.features(packed)
        for episode, seen in zip(packed, features, strict=True):
            self.store_episode(episode, seen, self.attempts[episode.seed])
        self.observe(features)
        self.discover(packed, features)

    def update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        policy = self.snapshot()
        columns = self.memory.columns
        size = settings.batch_size

        def controller_inputs(seen: np.ndarray) -> np.ndarray:
            return policy.controller_inputs(seen[..., columns.observation], seen[..., columns.desired])

        count = self.updates_due(settings)
        batches = self.memory.batches(count, size, rng, controller_inputs, settings.gamma)
        self.controller_learner.learn(self.memory, batches)
        if self.steps >= settings.controller_steps:
            due = (self.updates + count) // settings.meta_every - self.updates // settings.meta_every
            batches = self.meta_memory.batches(due, size, rng, policy.meta_inputs, settings.meta_gamma)
            self.meta_learner.learn(self.meta_memory, batches, choices=len(policy.subgoals))
        self.updates += count

    def store_episode(self, episode: Episode, features: np.ndarray, attempts: list[Attempt]) -> None:
        starts, choices, goals = map(np.array, zip(*attempts, strict=True))
        goal = goals.repeat(np.diff([*starts, len(features)]), axis=0)
        reached = self.policy.reached(features[1:, self.position], goal[:-1])
        # An episode's end must not look like a cheap way to stop the -1s, so only reaching ends the bootstrap.
        seen = np.concatenate([features, features[:, self.position], goal], 1)
        self.memory.add_steps(seen, episode.actions, reached - 1.0, reached, Ending.WITH_SUCCESS)
        earned = np.add.reduceat(episode.rewards, starts)
        ends = episode.ends[-len(starts) :]
        self.meta_memory.add_steps(features[[*starts, -1]], choices, earned, ends)

    def discover(self, episodes: list[Episode], features: list[np.ndarray]) -> None:
        """All ranks pool what they saw, and so find the same subgoals."""
        settings = self.settings
        own = [(rows[1:, self.position], episode.rewards) for episode, rows in zip(episodes, features, strict=True)]
        places, rewards = map(np.concatenate, zip(*itertools.chain(*self.world.allgather(own)), strict=True))
        visits = np.concatenate([self.visits, np.ones(len(places))])
        self.visited, self.visits = subgoals.tallied(np.concatenate([self.visited, places]), visits, self.radius)
        self.reward_moments = self.reward_moments + np.array([len(rewards), rewards.sum(), rewards @ rewards])
        unusual = subgoals.unusually_high(rewards, self.reward_moments, settings.anomaly_deviations)
        found = subgoals.with_new_places(self.anomalies, places[unusual], self.radius, settings.anomalies)
        if len(found) > len(self.anomalies):
            self.anomalies = found
            self.meta_start = max(self.steps, self.meta_start)
        if self.cycles == 0 or self.crossed(settings.refresh_every):
            # Until the meta-controller relies on them, the centres start afresh, to spread over new ground.
            previous = self.centres if self.steps_before >= settings.controller_steps else self.centres[:0]
            rng = stream(self.context.seed, Purpose.UPDATE, self.cycles)
            self.centres = subgoals.cluster_centres(self.visited, settings.clusters, previous, rng)
        self.report(subgoals=len(self.centres) + len(self.anomalies))

    def cycle(self) -> None:
        super().cycle()
        if self.cycles == 1 or self.crossed(self.settings.test_every):
            with self.world.together():
                rate = self.test_controller()
            self.losses["controller_success"] = float(np.mean(self.world.allgather(rate)))

    def test_controller(self) -> float:
        """The share of random visited places that it reaches from an episode's start, without noise."""
        policy = self.policy
        position = (self.world.rank, self.cycles)
        seeds = episode_seeds(_TEST_EPISODES, self.context.seed, Purpose.CHECK, *position)
        horizon = min(self.settings.subgoal_steps, self.task.horizon)
        successes = 0
        for seed in seeds:
            goal = self.visited[seed // 4 % len(self.visited), None]
            alone = dataclasses.replace(policy, subgoals=goal)
            (episode,) = play(self.task.envs, [seed], horizon, alone.choose)
            successes += policy.reached(
                policy.observation_spec.features(episode.observations)[:, self.position], goal
            ).any()
        return successes / len(seeds)

    def crossed(self, every: int) -> bool:
        return self.steps // every > self.steps_before // every
