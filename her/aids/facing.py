"""An object that is pushed to a point is seen from the frame that points at its goal."""

import math
from dataclasses import dataclass
from typing import Any, Self

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import BARE, NO_CAMERA, NO_IMAGES, Need, idle_if
from her.aids.angles import Angles
from her.envs.task import Task
from her.errors import InputError
from her.goals.frames import FacingGoal
from her.goals.point import Point
from her.settings.fields import setting

_POINT = Need(
    lambda settings, task: type(settings.goal_kind(task)) is not FacingGoal or task.shapes["desired_goal"] < (2,),
    "its goal is not one point in a plane",
)
_IDLE = idle_if(lambda settings: not settings.facing_actions, "facing_actions is off")
_OF_FRAME: dict[str, Any] = {"low": 0, "unset": "off", "measured": True, "kept": True, "needs": (_IDLE,)}


class Facing(Aid):
    SWITCH = "facing_actions"

    @dataclass(frozen=True)
    class Settings(Angles.Settings):
        facing_actions: list[int] | None = setting(
            None,
            "show the scene in the frame that points from the object to its goal, and turn these two actions with it",
            low=0,
            unset="off",
            kept=True,
            needs=(NO_IMAGES, NO_CAMERA, _POINT, BARE),
        )
        facing_places: list[int] | None = setting(
            None, "facing_actions: the observation's columns of each position in that plane, as x,y,x,y", **_OF_FRAME
        )
        facing_vectors: list[int] | None = setting(
            None, "facing_actions: likewise, of each offset, velocity and direction", **_OF_FRAME
        )

        def goal_kind(self, task: Task) -> Point:
            goal = super().goal_kind(task)
            if not self.facing_actions or type(goal) is not Point:
                return goal
            columns = (own or [] for own in (self.facing_places, self.facing_vectors))
            places, vectors = ([own[at : at + 2] for at in range(0, len(own), 2)] for own in columns)
            size = math.prod(task.shapes["observation"])
            return FacingGoal(goal.size, goal.ignored, self.facing_actions, size, places, vectors)

        def for_task(self, task: Task) -> Self:
            actions, size = self.facing_actions, task.action_spec.size
            if not actions:
                return super().for_task(task)
            if not len(actions) == len({*actions} & {*range(size)}) == 2:
                raise InputError(f"facing_actions must be 2 different numbers below {size}, not {actions}. Correct it.")
            places, vectors = self.facing_places or [], self.facing_vectors or []
            size = math.prod(task.shapes["observation"])
            if len(places) % 2 or len(vectors) % 2 or len({*places, *vectors} & {*range(size)}) < len(places + vectors):
                raise InputError(
                    f"facing_places and facing_vectors must be pairs of columns below {size}, with none named twice. "
                    "Correct them."
                )
            if not places + vectors:
                raise InputError("facing_actions needs the columns to turn. Give facing_places or facing_vectors.")
            return super().for_task(task)
