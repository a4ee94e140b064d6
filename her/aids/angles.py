"""Pose goals on any task: an angle becomes a length, and a pushed object is seen from its own frame."""

import math
from dataclasses import dataclass
from typing import Any, Self

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import NO_IMAGES, Need, idle_if
from her.aids.effector import Effector
from her.calibrate.probe import Measurements
from her.envs.task import Task
from her.errors import InputError
from her.goals.angled import Angled
from her.goals.frames import InOwnFrame
from her.goals.point import Point
from her.settings.fields import setting

_UNREAD = Need(lambda settings, _: settings.shows_turn, "goal_input reads the goal's rotation itself")
_IN_PLANE = Need(
    lambda settings, _: len(settings.goal_angle or ()) not in (1, 2) or len(settings.effector_columns) < 2,
    "the object's frame needs a goal_angle in the plane, and the effector's columns",
)
_FOUND: dict[str, Any] = {"measured": True, "kept": True}
_OF_ANGLE = _FOUND | {"needs": (idle_if(lambda settings: not settings.goal_angle, "goal_angle is off"),)}


class Angles(Aid):
    SWITCH = "goal_angle"

    @dataclass(frozen=True)
    class Settings(Effector.Settings):
        goal_angle: list[int] | None = setting(
            None,
            "the goal's entries that hold an angle: one number, a cosine and a sine, or a quaternion",
            low=0,
            unset="off",
            needs=(NO_IMAGES, _UNREAD),
            **_FOUND,
        )
        angle_unit: float = setting(1.0, "goal_angle: the radians in 1 of it; negative if clockwise", **_OF_ANGLE)
        angle_symmetry: int = setting(1, "goal_angle: how often in a turn it is met", low=1, high=64, **_OF_ANGLE)
        angle_radius: float = setting(1.0, "goal_angle: the length that a radian counts for", above=0, **_OF_ANGLE)
        frame_actions: list[int] | None = setting(
            None,
            "show the scene in the object's own frame, and turn these two actions with it",
            low=0,
            unset="off",
            needs=(_IN_PLANE,),
            **_FOUND,
        )

        frame_hidden: list[int] | None = setting(
            None,
            "frame_actions: the observation's columns to leave out, which repeat the scene in the world's frame",
            low=0,
            unset="off",
            needs=(idle_if(lambda settings: not settings.frame_actions, "frame_actions is off"),),
            **_FOUND,
        )

        def goal_kind(self, task: Task) -> Point:
            goal = super().goal_kind(task)
            if not self.goal_angle or type(goal) is not Point:
                return goal
            own = goal.size, goal.ignored, self.goal_angle, self.angle_unit, self.angle_symmetry, self.angle_radius
            if not self.frame_actions:
                return Angled(*own)
            frame = self.effector_columns[:2], self.frame_actions, math.prod(task.shapes["observation"])
            return InOwnFrame(*own, *frame, self.frame_hidden or ())

        def for_task(self, task: Task) -> Self:
            observation, goal = (math.prod(task.shapes[key]) for key in ("observation", "desired_goal"))
            lists = [("goal_angle", (1, 2, 4), goal), ("frame_actions", (2,), task.action_spec.size)]
            lists += [("frame_hidden", (len(self.frame_hidden or ()),), observation)]
            for name, counts, size in lists:
                own = getattr(self, name)
                if own and (len(own) not in counts or len(set(own) & set(range(size))) < len(own)):
                    raise InputError(
                        f"{name} must be {' or '.join(map(str, counts))} different numbers below {size}, not {own}. "
                        "Correct it, or leave it to the probe."
                    )
            return super().for_task(task)

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        names = "goal_angle", "angle_unit", "angle_symmetry", "angle_radius", "frame_actions", "frame_hidden"
        return dict(zip(names, found.angle[:-1], strict=True)) if found.angle else {}

    @classmethod
    def recipe(cls, found: Measurements) -> dict[str, Any]:
        """The length scale is the object's size here, and success may lie well inside that."""
        if not (found.angle and found.angle.of_object):
            return {}
        near = min(found.length_scale, 4 * (found.threshold or math.inf))
        return {"near_distance": near, "reach_distance": 2 * found.length_scale, "past_readings": 1}

    @classmethod
    def summary(cls, settings: Settings) -> str:
        words = f"an angle in the goal's entries {', '.join(map(str, settings.goal_angle or ()))}"
        return words + ", and the object's own frame" * bool(settings.frame_actions)
