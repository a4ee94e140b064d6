"""Plays a run's first cycles, and measures the task on them.

Random actions give its lengths, its noise and its delay. If the goal mostly rests, it is an object that must be
touched, and further cycles steer each likely effector to it, until contacts tell which it is.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from her.calibrate import angles, leaks, motion, objects, scale
from her.calibrate.effector import Candidate, EffectorSearch
from her.calibrate.response import Response, measure_response
from her.engine.context import Context
from her.engine.seeding import Purpose, episode_seeds, stream
from her.envs.rollout import Episode, Lockstep, held_random, play
from her.envs.task import Task
from her.goals.angled import Angled
from her.policies.observations import Observations

_STEPS_FOR_EACH_ACTION = 90  # enough to fit the longest delay
_MOST_FIRST_STEPS = 1000
_STILL_STEPS = 20  # the first episode begins without actions, which shows the sensors' noise
_RANDOM_STEPS = 400
_RANDOM_EPISODES = 8
_TRIAL_EPISODES = 16
_TRIAL_STEPS = 1600
_SWEEPING_STEPS = 900
_STARTS = 16
_FAR_STEPS = 60
GENTLE = 0.25
_RESTING = 0.5  # an object stands still for more than this share of the time


class Objects(NamedTuple):
    number: int
    radius: float  # all may be this far from their goals at once
    size: float  # the effector's usual distance from one that it touches
    columns: list[int]  # of the observation, for each in turn


@dataclass(frozen=True)
class Measurements:
    steps: int
    threshold: float | None
    goal_distance: float
    length_scale: float
    reward: scale.RewardShape
    usual_reward: float  # a quarter of the steps earn more, so no fine is in it
    ignored_entries: list[int]  # of the goal
    noise: float  # the largest standard deviation among the goal's other entries
    rest_tolerance: float
    rest_share: float  # of the time, under random actions
    response: Response
    goal_columns: list[int]  # of the observation: those that give the desired goal away
    horizon: int
    has_images: bool
    steps_to_goal: float  # at the speed of random actions, and at most the horizon
    angle: angles.Angle | None = None  # if the goal holds one. The lengths above are those of its other entries.
    effector: Candidate | None = None
    gentle_speed: float = 0.0  # for far goals: under random actions in a GENTLE share of the range, against full ones
    objects: Objects | None = None  # if the goal has several
    guessed: bool = False  # the run's budget ended before the probe did

    @property
    def has_far_goals(self) -> bool:
        """Only where the robot itself is the goal, and every entry counts, can a map of achieved goals guide it."""
        plain = not (self.has_object or self.ignored_entries or self.objects or self.angle)
        return plain and min(self.steps_to_goal, self.horizon / 2) > _FAR_STEPS

    @property
    def has_object(self) -> bool:
        return self.rest_share > _RESTING


class Probe:
    """Every rank takes part and sees all episodes. Rank 0's measurements count."""

    def __init__(self, task: Task, context: Context, episodes_per_cycle: int) -> None:
        self.cycles: list[list[Episode]] = []  # this rank's episodes, for the agent to learn from
        self._task = task
        self._context = context
        self._episodes_per_cycle = episodes_per_cycle
        self._seen: list[Episode] = []
        self._angle: list[int] = []  # the entries of the goal that the search for an effector leaves out
        self._still_steps = min(_STILL_STEPS, task.horizon // 2)

    def run(self, known: dict[str, Any]) -> Measurements:
        """`known` holds the settings that are settled already."""
        goal_parts = known.get("goal_parts")
        self._play_randomly(min(_STEPS_FOR_EACH_ACTION * self._task.action_spec.size, _MOST_FIRST_STEPS), 1)
        found = self._context.world.on_rank_0(self._measure)
        if found.has_object and self._play_randomly(_RANDOM_STEPS, _RANDOM_EPISODES):
            found = self._context.world.on_rank_0(self._measure)
        if found.has_object:
            self._angle = found.angle.entries if found.angle else []
            search = EffectorSearch(self._placed(), found.rest_tolerance, found.goal_distance, found.response.delay)
            found = replace(found, effector=self._find_effector(search))
            if found.angle and found.effector:
                first, steps = len(self._seen), self._steps() + _SWEEPING_STEPS
                for _ in self._trials(search, [(found.effector, 0)], found.goal_distance / 2):
                    if self._steps() >= steps:
                        break
                found = self._context.world.on_rank_0(
                    lambda: self._with_size(search, found, self._seen[first:] or self._seen)
                )
            elif found.threshold and goal_parts is None:
                goal_parts = self._count_objects(search, found)
        if found.has_far_goals and not self._out_of_steps():
            found = replace(found, gentle_speed=self._gentle_speed())
        if goal_parts and goal_parts > 1:
            parts = self._context.world.on_rank_0(lambda: self._objects(goal_parts, found))
            found = replace(found, objects=parts, length_scale=known.get("length_scale", parts.size))
        return replace(found, steps=self._steps(), guessed=self._out_of_steps())

    def played(self, action_range: float) -> list[list[Episode]]:
        """This rank's episodes of each cycle, with their actions in units of that share of the range."""
        return [[replace(one, actions=one.actions / action_range) for one in cycle] for cycle in self.cycles]

    def _placed(self) -> list[Episode]:
        return angles.without(self._seen, self._angle)

    def _with_size(self, search: EffectorSearch, found: Measurements, sweeps: list[Episode]) -> Measurements:
        """An object that must be turned is pushed at its rim, so its size matters, and not the threshold."""
        assert found.angle and found.effector
        size = scale.rounded(
            search.object_size(found.effector, angles.without(sweeps, self._angle)) or found.length_scale
        )
        goal = Angled(math.prod(self._task.shapes["desired_goal"]), found.ignored_entries, *found.angle[:2])
        angle = angles.with_frame(found.angle, self._seen, sweeps, found.effector, found.response.delay, goal)
        return replace(found, length_scale=size, angle=angle._replace(radius=size, of_object=True))

    def _gentle_speed(self) -> float:
        before = len(self._seen)
        self._play_cycle(functools.partial(self._random_episodes, share=GENTLE))
        paths = [motion.flat(episode, "achieved_goal") for episode in self._seen]
        return motion.speed(paths[before:]) / (motion.speed(paths[:before]) or 1e-30)

    def _measure(self) -> Measurements:
        """Only an object's size makes a better length of an angle that is already a point on a circle or a sphere."""
        found = self._measured(with_angle=True)
        smooth = found.angle and len(found.angle.entries) > 1
        return self._measured(with_angle=False) if smooth and not found.has_object else found

    def _measured(self, with_angle: bool) -> Measurements:
        task = self._task
        seen = self._seen
        ignored = scale.ignored_entries(task, seen)
        angle = angles.find_angle(task, seen, ignored) if with_angle else None
        # A goal that is only an angle has no lengths to set that against, and is learnt as it is.
        angle = angle if angle and len({*angle.entries, *ignored}) < math.prod(task.shapes["desired_goal"]) else None
        turning = angle.entries if angle else []
        distance = scale.goal_distance(seen, ignored + turning)
        threshold = scale.success_threshold(task, seen[0], distance, skipped=turning)
        length = scale.length_scale(threshold, distance)
        paths = [np.delete(motion.flat(episode, "achieved_goal"), ignored + turning, 1) for episode in seen]
        noise = motion.sensor_noise(paths[0][: self._still_steps + 1], paths)
        tolerance = motion.rest_tolerance(noise, length)
        moving = [paths[0][min(self._still_steps, len(paths[0]) - 2) :], *paths[1:]]
        return Measurements(
            steps=self._steps(),
            threshold=threshold,
            goal_distance=distance,
            length_scale=length,
            reward=scale.reward_shape(task, seen),
            usual_reward=float(np.quantile(np.concatenate([episode.rewards for episode in seen]), 0.75)),
            ignored_entries=ignored,
            noise=float(noise.max()),
            rest_tolerance=scale.rounded(tolerance),
            rest_share=motion.rest_share(moving, tolerance),
            response=measure_response(seen),
            goal_columns=leaks.goal_columns(seen, float(noise.max())),
            horizon=task.horizon,
            has_images=bool(task.observation_spec.images),
            angle=angle and angle._replace(radius=scale.rounded(distance / 2)),
            steps_to_goal=min(
                self._far_distance(distance, ignored + turning) / (motion.speed(moving) or 1e-30), task.horizon
            ),
        )

    def _far_distance(self, played: float, left_out: list[int]) -> float:
        """A long episode shows only one goal, so further starts are looked at. A quarter of the goals lie further."""
        if self._task.horizon <= 2 * _FAR_STEPS or left_out:
            return played
        starts = (self._task.single.reset([seed]) for seed in episode_seeds(_STARTS, 0, Purpose.CHECK))
        return float(np.quantile([np.linalg.norm(one["desired_goal"] - one["achieved_goal"]) for one in starts], 0.75))

    def _find_effector(self, search: EffectorSearch) -> Candidate | None:
        order = self._context.world.on_rank_0(search.trial_order)
        for _ in self._trials(search, [(candidate, 0) for candidate in order]):
            if effector := self._context.world.on_rank_0(lambda: search.verdict(self._placed())):
                return effector
        if order and self._out_of_steps():
            return order[0]
        return self._context.world.on_rank_0(lambda: search.best_guess(self._placed()))

    def _count_objects(self, search: EffectorSearch, found: Measurements) -> int:
        """Steers the effector to each further position that the goal may hold, and sees whether that moves alone."""
        if not (effector := found.effector) or found.ignored_entries:
            return 1
        width = motion.flat(self._seen[0], "achieved_goal").shape[1]

        def are_objects(count: int) -> bool:
            gaps = objects.lone_contacts(self._seen, effector, count, found.rest_tolerance)
            return objects.are_objects(gaps, self._seen, effector)

        for count in objects.possible_counts(width, effector):
            for _ in self._trials(search, [(effector, entry) for entry in range(0, width, width // count)[::-1]]):
                if self._context.world.on_rank_0(functools.partial(are_objects, count)):
                    return count
        return 1

    def _objects(self, count: int, found: Measurements) -> Objects:
        seen = self._seen
        radius = scale.success_threshold(self._task, seen[0], found.goal_distance, count) or found.length_scale
        gaps = objects.lone_contacts(seen, found.effector, count, found.rest_tolerance) if found.effector else []
        size = float(np.median(np.concatenate(gaps))) if any(map(len, gaps)) else radius
        return Objects(count, radius, scale.rounded(size), objects.object_columns(seen, count, found.rest_tolerance))

    def _trials(self, search: EffectorSearch, aims: list[tuple[Candidate, int]], scatter: float = 0) -> Iterator[None]:
        """Plays cycles that steer these columns to these entries of the goal in turn, and pauses after each."""
        first_episode = len(self._seen)
        first_step = self._steps()

        def play_trials(seeds: list[int], first: int, rng: np.random.Generator) -> list[Episode]:
            task = self._task
            episodes = []
            for number, seed in enumerate(seeds, first - first_episode):
                candidate, entry = aims[number % len(aims)]
                choose = search.trial(candidate, rng, entry, self._angle, scatter)
                episodes += play(task.envs, [seed], task.horizon, choose, task.action_spec.to_task_units)
            return episodes

        while aims and len(self._seen) < first_episode + _TRIAL_EPISODES and self._steps() < first_step + _TRIAL_STEPS:
            if self._out_of_steps():
                return
            self._play_cycle(play_trials)
            yield

    def _play_randomly(self, steps: int, episodes: int) -> bool:
        """Plays until there are that many of both. Returns whether any were lacking."""
        before = self._steps()
        while (self._steps() < steps or len(self._seen) < episodes) and not self._out_of_steps():
            self._play_cycle(self._random_episodes)
        return self._steps() > before

    def _random_episodes(
        self, seeds: list[int], first: int, rng: np.random.Generator, share: float = 1
    ) -> list[Episode]:
        task = self._task
        actions = held_random(task.action_spec.size, rng)
        lockstep = Lockstep()
        calls = itertools.count()

        def choose(observations: Observations) -> np.ndarray:
            chosen = share * actions(len(lockstep.running))
            if first == 0 and next(calls) == lockstep.time < self._still_steps:
                chosen[lockstep.running == 0] = 0
            return chosen

        return play(task.envs, seeds, task.horizon, choose, task.action_spec.to_task_units, lockstep)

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

    def _out_of_steps(self) -> bool:
        return self._steps() >= self._context.budget

    def _steps(self) -> int:
        return sum(map(len, self._seen))
