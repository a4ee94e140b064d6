"""Rotations: a policy with `max_turn` meets only near goals. So it learns from those, and is paid for progress."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import NO_CAMERA, Need, idle_if, unwrapped
from her.aids.shown import ShownGoal, lacks_pose
from her.arrays import lengths
from her.envs.task import Task
from her.goals.pose import Pose
from her.inputs.goal import Place, Turn
from her.inputs.input import Input
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import GoalStrategy, Replay
from her.settings.fields import setting

_RANDOM_SHARE = 0.5  # of the goals. Hindsight seldom names a turn that the step has led away from.
_OWN_SHARE = 0.3  # These show the critic what became of the goal that the policy was really heading for.
_REACH = 1.8  # times max_turn: the largest random turn
_BRISK = 0.1  # radians in a step. This pace earns as much as a miss costs.
_MOST_PACE = 3.0
_METRES_PER_RADIAN = 0.1  # where a goal has a place too. The Hand's dense reward weighs the two so.
_PLACELESS_SHARE = 0.3  # of the small turns. A large turn's value comes from the small ones that it leads to.
_PLACED_REACH = 1.5  # times place_within: the largest turn of a goal that has a place
_LARGEST_MOVE = 0.06  # metres, to a random goal's place

_POSES = (Need(lacks_pose, "its goals hold no rotation", "to-presets"), NO_CAMERA._replace(matters="to-presets"))
# Without the symmetry a rod's roll counts as part of the turn, and limiting that turn would mislead.
_SEEN = unwrapped("observation")
_ROD = _SEEN._replace(lacks=lambda settings, task: settings.symmetry == "rod" and _SEEN.lacks(settings, task))
_RELATIVE = idle_if(lambda own: not own.shows_only_turn, "goal_input is not rotation or relative-pose")
_LIMITED = idle_if(lambda own: not own.max_turn, "max_turn is off")
_PLACED = idle_if(lambda own: not own.learns_near_turns, "near_distance is off, and relative-pose needs it")


class NearTurns(NamedTuple):
    """A goal strategy that mixes another's goals with the episode's own and with random turns, all within reach."""

    strategy: GoalStrategy
    goal: Pose
    max_turn: float
    place_within: float | None = None

    def __call__(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
        here, own, others = map(
            torch.as_tensor, (replay.achieved(steps), replay.desired(steps), self.strategy(replay, steps, rng))
        )

        def chances() -> Tensor:
            return torch.from_numpy(rng.random((len(steps), 1), np.float32)).to(here.device)

        def directions() -> Tensor:
            return normalize(torch.from_numpy(rng.standard_normal((len(steps), 3), np.float32))).to(here.device)

        chance = chances()
        goals = torch.where(chance < _OWN_SHARE, own, others)
        turns = self.goal.near_turn(here, goals, self.max_turn)
        random, sizes = chance >= 1 - _RANDOM_SHARE, chances()
        halves = _REACH * self.max_turn / 2 * sizes**2  # small turns are common, since they decide success
        turns = torch.where(random, torch.cat([halves.cos(), halves.sin() * directions()], 1), turns)
        places, start = map(self.goal.position, (goals, here))
        if self.place_within:
            places = torch.where(random, start + _LARGEST_MOVE * sizes * chances() * directions(), places)
            far = turns[:, :1] < math.cos(_PLACED_REACH * self.place_within / 2)
            # Wherever the step leaves the object, this place is met, and so the reward is the turn's alone.
            reached = self.goal.position(torch.as_tensor(replay.achieved(steps, 1)))
            places = torch.where(far | (chances() < _PLACELESS_SHARE), reached, places)
        return self.goal.placed(here, places, turns)


class Turns(Aid):
    SWITCH = "shows_turn"

    @dataclass(frozen=True)
    class Settings(ShownGoal.Settings):
        near_turn: float | None = setting(
            None,
            "also show the rotation to the goal magnified within this many radians",
            above=0,
            unset="off",
            kept=True,
            needs=(*_POSES, idle_if(lambda own: not own.shows_turn, "goal_input shows no rotation")),
        )
        max_turn: float | None = setting(
            None,
            "goal_input rotation or relative-pose: act as if the goal were at most this many radians away",
            above=0,
            high=6.28,
            unset="off",
            kept=True,
            needs=(*_POSES, _ROD, _RELATIVE),
        )
        turn_progress: bool = setting(
            False,
            "with max_turn: learn from near turns only, and pay the critic for progress",
            needs=(_RELATIVE, _LIMITED, _PLACED),
        )

        @property
        def shows_only_turn(self) -> bool:
            """Beside the goal itself, a shortened turn would contradict it."""
            return self.goal_input in ("relative-pose", "rotation")

        @property
        def may_hide_place(self) -> bool:
            """A hidden place and one that is met both have an offset of 0. Only near_distance's input differs."""
            return bool(self.goal_input == "relative-pose" and self.max_turn and self.near_distance)

        @property
        def learns_near_turns(self) -> bool:
            return bool(self.turn_progress and self.max_turn and (self.goal_input == "rotation" or self.may_hide_place))

        @property
        def place_within(self) -> float | None:
            return self.max_turn / 2 if self.turn_progress and self.max_turn and self.may_hide_place else None

        def kept(self) -> dict[str, Any]:
            return super().kept() | ({"turn_progress": self.turn_progress} if self.may_hide_place else {})

    @classmethod
    def policy_inputs(cls, settings: Settings, task: Task) -> list[Input]:
        goal = settings.goal_kind(task)
        assert isinstance(goal, Pose)
        turn = Turn(goal, settings.near_turn, settings.max_turn if settings.shows_only_turn else None)
        place = Place(goal, settings.near_distance, settings.place_within)
        return [turn] if settings.goal_input == "rotation" else [place, turn]

    @property
    def _goal(self) -> Pose:
        assert isinstance(self.setup.goal, Pose)
        return self.setup.goal

    def wrap_strategy(self, strategy: GoalStrategy) -> GoalStrategy:
        own = self.setup.settings
        return NearTurns(strategy, self._goal, own.max_turn, own.place_within) if own.learns_near_turns else strategy

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        settings, columns, goal = self.setup.settings, self.setup.columns, self._goal
        if not settings.learns_near_turns:
            return
        now, after = ((rows[:, columns.achieved], rows[:, columns.desired]) for rows in (samples.now, samples.after))
        if settings.place_within:  # a goal without a place has the object's own before the step too
            placeless = torch.eq(*map(goal.position, after)).all(1, keepdim=True)
            here, wanted = map(goal.position, now)
            wanted.copy_(torch.where(placeless, here, wanted))
        pace = (self._distances(*now) - self._distances(*after)) / _BRISK
        samples.bonus = samples.bonus + pace.clamp(-_MOST_PACE, _MOST_PACE)

    def _distances(self, achieved: Tensor, desired: Tensor) -> Tensor:
        angles = self._goal.angle(achieved, desired)
        if not self.setup.settings.place_within:
            return angles
        return angles + lengths(self._goal.offset(achieved, desired)) / _METRES_PER_RADIAN
