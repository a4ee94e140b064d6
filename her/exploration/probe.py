"""Plays a run's first cycles to find out what kind of task it is.

Random actions show whether the goal is an object that must be touched, and the task's lengths. If it is one,
further cycles steer each likely effector to the object, until contacts tell which it is.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from her.engine.context import Context
from her.envs.rollout import Episode, play
from her.envs.task import Task
from her.exploration import motion, scale
from her.exploration.effector import Candidate, EffectorSearch, trial_action
from her.exploration.noise import held_random
from her.policies.observations import Observations
from her.seeding import Purpose, episode_seeds, stream

_FIRST_STEPS = 40  # enough to see a goal that follows the robot
_RANDOM_STEPS = 400
_RANDOM_EPISODES = 8
_TRIAL_EPISODES = 16
_TRIAL_STEPS = 1600
_SETTLING_STEPS = 3  # a trial waits this long, since a contact shows only after a rest
_RESTING = 0.5  # an object stands still for more than this share of the time

Chooser = Callable[[Observations], np.ndarray]


@dataclass(frozen=True)
class Findings:
    steps: int
    has_object: bool
    threshold: float | None
    goal_distance: float
    length_scale: float
    rest_tolerance: float
    reward_span: float | None
    effector: Candidate | None = None
    lift_direction: np.ndarray | None = None
    goals_apart: bool = False
    has_offset: bool = False  # the observation holds the object's offset from something
    guessed: bool = False  # the run's budget ended before the probe did

    def summary(self) -> str:
        parts = ["the goal is an object that must be touched" if self.has_object else "the goal moves with the robot"]
        if self.effector:
            parts.append(f"the effector is in columns {', '.join(map(str, self.effector))}")
        elif self.has_object:
            parts.append("no columns are the effector, so it will be learnt from contacts")
        if self.lift_direction is not None:
            parts.append("goals lie off the object's plane")
        elif self.goals_apart:
            parts.append("goals lie far from where the object starts")
        parts.append(f"success threshold {self.threshold:g}" if self.threshold else "no threshold in the reward")
        if self.guessed:
            parts.append("the budget cut the probe short, so these are guesses")
        return f"Probe, {self.steps:,} steps: {'; '.join(parts)}; length scale {self.length_scale:g}."


class Probe:
    """Every rank takes part and sees all episodes. Rank 0's findings count."""

    def __init__(self, task: Task, context: Context, episodes_per_cycle: int) -> None:
        self.cycles: list[list[Episode]] = []  # this rank's episodes, for the agent to learn from
        self._task = task
        self._context = context
        self._episodes_per_cycle = episodes_per_cycle
        self._seen: list[Episode] = []

    def run(self) -> Findings:
        while self._steps() < min(_FIRST_STEPS, self._context.budget):
            self._play_cycle(self._play_random)
        findings = self._agreed(self._measure)
        if not findings.has_object:
            return findings
        while (self._steps() < _RANDOM_STEPS or len(self._seen) < _RANDOM_EPISODES) and not self._out_of_steps():
            self._play_cycle(self._play_random)
        findings = self._agreed(self._measure)
        if not findings.has_object:
            return findings
        search = EffectorSearch(list(self._seen), findings.rest_tolerance, findings.goal_distance)
        findings = replace(findings, has_offset=self._agreed(lambda: search.has_offset))
        effector = self._find_effector(search)
        apart = self._agreed(lambda: scale.goals_lie_apart(self._seen, findings.length_scale))
        findings = replace(findings, goals_apart=apart)
        lift = self._agreed(lambda: scale.lift_direction(self._seen, findings.length_scale))
        return replace(
            findings, steps=self._steps(), effector=effector, lift_direction=lift, guessed=self._out_of_steps()
        )

    def _measure(self) -> Findings:
        distance = scale.goal_distance(self._seen)
        threshold = scale.success_threshold(self._task, self._seen[0], distance)
        length = scale.length_scale(threshold, distance)
        tolerance = motion.rest_tolerance(self._seen, length)
        has_object = motion.rest_share(self._seen, tolerance) > _RESTING
        span = next(filter(None, (scale.reward_span(self._task, episode) for episode in self._seen)), None)
        return Findings(self._steps(), has_object, threshold, distance, length, scale.rounded(tolerance), span)

    def _find_effector(self, search: EffectorSearch) -> Candidate | None:
        order = self._agreed(search.trial_order)
        first_episode = len(self._seen)
        first_step = self._steps()

        def trial(number: int, rng: np.random.Generator) -> Chooser:
            candidate = order[(number - first_episode) % len(order)]
            steering = search.steering(candidate)
            clock = itertools.count()

            def choose(observations: Observations) -> np.ndarray:
                position = observations["observation"].reshape(1, -1)[:, candidate]
                target = observations["achieved_goal"].reshape(1, -1)[:, : len(candidate)]
                return trial_action(steering, (target - position) * (next(clock) >= _SETTLING_STEPS), rng)

            return choose

        def play_trials(seeds: list[int], first: int, rng: np.random.Generator) -> list[Episode]:
            task = self._task
            decode = self._task.action_spec.to_task_units
            numbered = enumerate(seeds, first)
            return [play(task.envs, [seed], task.horizon, trial(number, rng), decode)[0] for number, seed in numbered]

        while order and len(self._seen) < first_episode + _TRIAL_EPISODES and self._steps() < first_step + _TRIAL_STEPS:
            if self._out_of_steps():
                return order[0]
            self._play_cycle(play_trials)
            if effector := self._agreed(lambda: search.verdict(self._seen)):
                return effector
        return None

    def _play_random(self, seeds: list[int], first: int, rng: np.random.Generator) -> list[Episode]:
        task = self._task
        actions = held_random(self._task.action_spec.size, rng)
        decode = task.action_spec.to_task_units
        return play(task.envs, seeds, task.horizon, lambda seen: actions(len(seen["observation"])), decode)

    def _play_cycle(self, player: Callable[[list[int], int, np.random.Generator], list[Episode]]) -> None:
        """`player` gets this rank's seeds, and the number of its first episode among all of the probe's."""
        context = self._context
        count = context.episodes_left(self._steps(), self._episodes_per_cycle, self._task.horizon)
        position = context.world.rank, len(self.cycles)
        collector = context.world.rank - (context.world.size - context.collectors)
        seeds = episode_seeds(count * context.collects, context.seed, Purpose.TRAINING, *position)
        with context.world.together():
            own = player(
                seeds, len(self._seen) + collector * count, stream(context.seed, Purpose.EXPLORATION, *position)
            )
        self.cycles.append(own)
        # An info may hold a handle that cannot be sent. Rank 0 keeps its own, to ask the reward with.
        shares = context.world.allgather([replace(episode, infos=[]) for episode in own])
        shares[context.world.rank] = own
        self._seen += itertools.chain(*shares)

    def _agreed(self, decide: Callable[[], Any]) -> Any:
        """Processors round differently, so one rank decides for all."""
        world = self._context.world
        with world.together():
            verdict = decide() if world.rank == 0 else None
        return world.broadcast(verdict)

    def _out_of_steps(self) -> bool:
        return self._steps() >= self._context.budget

    def _steps(self) -> int:
        return sum(map(len, self._seen))
