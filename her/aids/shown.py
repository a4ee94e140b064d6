"""How the networks are shown the observation and the goal."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal, Self

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import NO_CAMERA, NUMERIC_GOALS, ONE_OBJECT, Need, idle_if, unwrapped
from her.agents.hindsight.settings import HindsightSettings
from her.calibrate.probe import Measurements
from her.envs.task import Task
from her.errors import InputError
from her.goals.point import Point
from her.goals.pose import Pose
from her.goals.rotations import Symmetry
from her.inputs.goal import Goal, Offset
from her.inputs.input import Input
from her.inputs.state import Observation, SymmetricObservation
from her.settings.fields import setting

GoalInput = Literal["none", "difference", "relative", "pose", "relative-pose", "rotation"]


def _lacks_hand(settings: Any, task: Task) -> bool:
    columns = task.robot and task.robot.body_columns
    return not columns or math.prod(task.shapes["observation"]) < columns[1] + 4


def lacks_pose(settings: Any, task: Task) -> bool:
    return math.prod(task.shapes["desired_goal"]) != Pose.size


_HAND = Need(_lacks_hand, "it lacks the observations of a HandManipulate task")
_POSE = Need(
    lambda settings, task: settings.shows_turn and lacks_pose(settings, task),
    "its goals are not a position and a quaternion",
)


class ShownState(Aid):
    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        symmetry: Symmetry | None = setting(
            None,
            "HandManipulate: show equal-looking orientations alike; a rod's roll is also ignored",
            unset="off",
            kept=True,
            needs=(_HAND, NO_CAMERA, unwrapped("observation")),
        )
        contact_inputs: bool = setting(
            False,
            "HandManipulate: show where the fingertips are against the object's surface",
            kept=True,
            needs=(_HAND, _HAND._replace(lacks=lacks_pose), NO_CAMERA, unwrapped("observation", "achieved_goal")),
        )

    @classmethod
    def policy_inputs(cls, settings: Settings, task: Task) -> list[Input]:
        size, robot = math.prod(task.shapes["observation"]), task.robot
        shown = Observation(size)
        if settings.symmetry and robot and robot.body_columns:
            shown = SymmetricObservation(size, settings.symmetry, *robot.body_columns)
        contacts = robot.contacts() if robot and settings.contact_inputs else None
        return [shown, contacts] if contacts else [shown]


class ShownGoal(Aid):
    @dataclass(frozen=True)
    class Settings(ShownState.Settings):
        goal_input: GoalInput = setting(
            "difference",
            "how the networks see the goal: with its difference or pose from the achieved goal, or only relative to it",
            kept=True,
            needs=(NUMERIC_GOALS._replace(instead="none"), NO_CAMERA, _POSE),
        )
        near_distance: float | None = setting(
            None,
            "also show the offset to the goal magnified within this distance",
            above=0,
            unset="off",
            kept=True,
            measured=True,
            needs=(
                NO_CAMERA,
                unwrapped("achieved_goal"),
                idle_if(lambda settings: settings.goal_input in ("none", "rotation"), "goal_input shows no offset"),
            ),
        )
        ignored_goal_entries: list[int] | None = setting(
            None,
            "the goal's entries that the reward does not depend on",
            low=0,
            unset="off",
            kept=True,
            measured=True,
            needs=(NUMERIC_GOALS, NO_CAMERA, ONE_OBJECT),
        )

        @property
        def shows_turn(self) -> bool:
            return self.goal_input in ("pose", "relative-pose", "rotation")

        def goal_kind(self, task: Task) -> Point:
            goal = super().goal_kind(task)
            goal = Pose(symmetry=self.symmetry) if self.shows_turn and goal.size == Pose.size else goal
            return dataclasses.replace(goal, ignored=self.ignored_goal_entries or ())

        def for_task(self, task: Task) -> Self:
            size = math.prod(task.shapes["desired_goal"])
            if not set(self.ignored_goal_entries or ()) < set(range(size)):
                raise InputError(
                    f"ignored_goal_entries must be some of the goal's entries, 0 to {size - 1}, and not all."
                )
            return super().for_task(task)

    @classmethod
    def from_task(cls, task: Task) -> dict[str, Any]:
        return {"near_distance": None} if task.observation_spec.images else {}

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"near_distance": found.length_scale, "ignored_goal_entries": found.ignored_entries or None}

    @classmethod
    def summary(cls, settings: Settings) -> str:
        ignored = settings.ignored_goal_entries
        return f"the goal without its entries {', '.join(map(str, ignored))}" if ignored else ""

    @classmethod
    def policy_inputs(cls, settings: Settings, task: Task) -> list[Input]:
        size = settings.goal_kind(task).point_size
        inputs: list[Input] = [Goal(size)] if settings.goal_input in ("none", "difference", "pose") else []
        return inputs + [Offset(size, settings.near_distance)] * (settings.goal_input in ("difference", "relative"))
