"""Goals of several parts: the networks learn to place one part, and a planner takes the parts in turn.

A sample keeps its goal for one part only, so each is relabelled by itself. Its reward asks that this part be placed
and then let go, and that the others stay still.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.needs import HINDSIGHT, OF_PLANNERS, idle_if
from her.aids.carrying import Carrying
from her.aids.effector import Effector
from her.arrays import lengths
from her.calibrate.motion import flat
from her.calibrate.probe import Measurements
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.goals.parts import Parts
from her.goals.point import Point
from her.inputs.input import Input
from her.inputs.state import OtherParts
from her.planners.stages import Stages
from her.policies.goal_policy import GoalPolicy
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting

_AIM = 0.8  # of part_radius, so that a part that just counts here is safely placed
_CLEARANCE = 1.5  # length scales
_LOST = 3.0  # length scales further from its goal than at the start
# Costs of a step, beside the 1 that a miss costs.
_HOLDING_COST = 0.5  # while the effector stays at a placed part
_STRAYING_COST = 0.5  # while it is far from the part
_DISTURBING_COST = 2.0  # for each part_radius that another part moves
_IDLE_WEIGHT = 0.05  # of a part that is at its goal and far from the effector
_RECENT_EPISODES = 50
_MOST_ORDERS, _TRIAL_EVERY, _RECENT_TRIALS = 24, 3, 4  # the last two are cycles
_STAYING_STEPS = 5  # that a part must spend at its goal, for its episode to count
_OF_PARTS: dict[str, Any] = {"measured": True, "needs": (idle_if(lambda own: not own.has_parts, "goal_parts is 1"),)}


class StagedGoals(Aid):
    SWITCH = "has_parts"
    SAVED = ("placed_share", "order_scores", "cycles")

    @dataclass(frozen=True)
    class Settings(Effector.Settings):
        goal_parts: int = setting(
            1,
            "the objects in a goal, which are placed one at a time; 1 is off",
            low=1,
            high=8,
            kept=True,
            measured=True,
            needs=(*OF_PLANNERS, HINDSIGHT),
        )
        part_radius: float | None = setting(
            None, "goal_parts: an object this near to its goal is placed; auto is length_scale", above=0, **_OF_PARTS
        )
        object_columns: list[int] | None = setting(
            None,
            "goal_parts: the observation's columns for each object in turn, equally many",
            low=0,
            unset="off",
            kept=True,
            **_OF_PARTS,
        )
        try_orders: bool = setting(
            False, "goal_parts: find by trying in which order to place them, and not by their heights", **_OF_PARTS
        )

        @property
        def has_parts(self) -> bool:
            return self.goal_parts > 1

        def goal_kind(self, task: Task) -> Point:
            goal, observation = super().goal_kind(task), math.prod(task.shapes["observation"])
            if not self.has_parts or type(goal) is not Point:
                return goal
            return Parts(goal.size, (), self.goal_parts, self.object_columns or (), observation)

        def for_task(self, task: Task) -> Self:
            observation, goal = (math.prod(task.shapes[key]) for key in ("observation", "desired_goal"))
            parts, columns = self.goal_parts, self.object_columns or []
            if goal % parts:
                raise InputError(f"goal_parts = {parts} does not divide the goal's {goal} entries. Correct it.")
            uneven = len(columns) % parts or len(set(columns)) < len(columns) or max(columns, default=0) >= observation
            if self.has_parts and uneven:
                raise InputError(
                    f"object_columns must give each of the {parts} objects equally many columns, "
                    f"all different and below {observation}, not {columns}. Correct it, or leave it to the probe."
                )
            return super().for_task(task)

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        if not found.objects:
            return {}
        number, radius, _, columns = found.objects
        return {"goal_parts": number, "part_radius": radius, "object_columns": columns or None}

    @classmethod
    def recipe(cls, found: Measurements) -> dict[str, Any]:
        """Placing one object beside another is fine work, which only an episode's own goal asks for."""
        assert found.objects
        values = {"learning_rate": 1e-3, "random_actions": 0.1, "relabel_k": 2.0, "moved_redraws": 2.0}
        return values | {"bonus_share": 0.0, "near_distance": min(found.length_scale, found.objects.radius)}

    @classmethod
    def summary(cls, settings: Settings) -> str:
        return f"a goal of {settings.goal_parts} objects, which are placed in turn"

    @classmethod
    def policy_inputs(cls, settings: Settings, task: Task) -> list[Input]:
        goal = settings.goal_kind(task)
        return [OtherParts(goal.parts, goal.part_size, settings.offset_columns, settings.near_distance)]

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings = setup.settings
        assert isinstance(setup.goal, Parts)
        radius, clearance = settings.part_radius or settings.length_scale, _CLEARANCE * settings.length_scale
        carry = next((aid.planner for aid in setup.earlier if isinstance(aid, Carrying)), None)
        self.planner = Stages(setup.goal, radius, settings.effector_columns, clearance, carry)
        self.placed_share = 0.0  # of recent exploring episodes: those that placed a part
        orders = itertools.permutations(range(setup.goal.parts))
        self._orders = list(itertools.islice(orders, _MOST_ORDERS)) if settings.try_orders else [()]
        self.order_scores = np.zeros(len(self._orders))  # the parts that recent episodes in each order left placed
        self.cycles = 0

    def policy_planner(self) -> Stages:
        return dataclasses.replace(self.planner, order=self._orders[self._trying()])

    def finish(self, policy: GoalPolicy) -> GoalPolicy:
        best = self._orders[self.order_scores.argmax()]
        own = [dataclasses.replace(one, order=best) if isinstance(one, Stages) else one for one in policy.planners]
        return dataclasses.replace(policy, planners=own)

    def observe(self, episodes: Sequence[Episode]) -> dict[str, float]:
        outcomes = list(itertools.chain(*self.setup.world.allgather(list(map(self._placed, episodes)))))
        for placed, _ in outcomes:
            self.placed_share += (placed - self.placed_share) / _RECENT_EPISODES
        if outcomes:
            tried, score = self._trying(), np.mean([count for _, count in outcomes])
            self.order_scores[tried] += (score - self.order_scores[tried]) / _RECENT_TRIALS
            self.cycles += 1
        return {"placed_share": self.placed_share}

    def _trying(self) -> int:
        """The order of this cycle's episodes. Each gets its turn, and the best gets most."""
        rounds, turn = divmod(self.cycles, _TRIAL_EVERY)
        if not self.order_scores.any():
            return self.cycles % len(self._orders)
        return int(self.order_scores.argmax()) if turn else rounds % len(self._orders)

    def gives_up(self, moment: Moment) -> np.ndarray:
        """Once an object has been knocked far away, the rest of the episode would teach nothing."""
        distances = self._distances(moment.flat("achieved_goal"), moment.flat("desired_goal"))
        if moment.time == 0:
            self._first_distances = distances
        return (distances > self._first_distances[moment.episodes] + _LOST * self.setup.settings.length_scale).any(1)

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        settings, columns, planner = self.setup.settings, self.setup.columns, self.planner
        goals = planner.goal.split(samples.now[:, columns.desired]).clone()
        before, after = (planner.goal.split(rows[:, columns.achieved]) for rows in (samples.now, samples.after))
        radius = _AIM * planner.radius
        gaps = planner.gaps(samples.after[:, columns.observation], after) / planner.clearance
        nearness = (2 - 2 * gaps).clamp(0, 1)
        # A part that lies at its goal untouched teaches little, so it is seldom chosen.
        weights = ((goals - before).norm(dim=2) > radius) + nearness + _IDLE_WEIGHT
        waits = samples.store.to_device(rng.standard_exponential(weights.shape, np.float32)) / weights
        chosen = waits.argmin(1, keepdim=True) == torch.arange(planner.goal.parts, device=waits.device)

        holding = 0 if planner.carry else _HOLDING_COST  # a carried part's goal says whether to let go
        placing = torch.where((goals - after).norm(dim=2) > radius, 1, holding * nearness)
        if planner.effector:
            placing += _STRAYING_COST * ((gaps - 1.25) / 3).clamp(0, 1)
        # A beginner who paid for clumsiness would learn to touch nothing.
        care = float(np.clip((self.placed_share - 0.2) / 0.3, 0, 1))
        moved = (
            (after - before)[:, :, : planner.position_size].norm(dim=2) - settings.rest_tolerance / 2
        ) / planner.radius
        cost = torch.where(chosen, placing, care * _DISTURBING_COST * moved.clamp(0, 2)).sum(1)
        samples.reward = settings.reward_shift - cost / settings.reward_scale + samples.extra_reward
        samples.terminal = samples.failed
        for rows in (samples.now, samples.after):
            rows[:, columns.desired] = planner.only(chosen, rows[:, columns.achieved], goals)

    def _placed(self, episode: Episode) -> tuple[bool, int]:
        """Whether it placed a part, and how many it left placed."""
        placed = self._distances(flat(episode, "achieved_goal"), flat(episode, "desired_goal")) <= self.planner.radius
        placed &= ~placed[0]
        return bool(placed.sum(0).max() >= _STAYING_STEPS or episode.success[-1] == 1), int(placed[-1].sum())

    def _distances(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """[n, parts]."""
        return lengths(self.planner.goal.split(goals - achieved)[:, :, : self.planner.position_size])
