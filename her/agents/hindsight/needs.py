"""What a setting needs of the task and of other settings. Each setting lists its needs where it is declared."""

import dataclasses
from collections.abc import Callable, Container
from typing import Any, Literal, NamedTuple

from her.envs import trials
from her.envs.task import Task
from her.goals.angled import Angled
from her.goals.pose import Pose


class Need(NamedTuple):
    lacks: Callable[[Any, Task], object]  # takes the settings
    reason: str
    # Without it, a setting cannot work. Or only a preset's value is in doubt. Or the setting does nothing.
    matters: Literal["always", "to-presets", "to-warn"] = "always"
    instead: Any = ...  # the value that needs nothing, if that is not the default


NUMERIC_GOALS = Need(lambda _, task: task.observation_spec.image_goals, "its goals are images")
NO_IMAGES = Need(lambda _, task: task.observation_spec.images, "it has images")
# Most inputs would mix what the actor must not see into what it does.
NO_CAMERA = Need(lambda _, task: task.camera, "the actor sees through a camera")
PLAY = Need(lambda _, task: task.recorded, "a run on a dataset does not play")
HINDSIGHT = Need(lambda settings, _: settings.relabel == "none", "relabel is none, and near goals come from hindsight")
ONE_OBJECT = Need(lambda settings, task: settings.goal_kind(task).parts > 1, "its goal's objects are placed in turn")
STRAIGHT_LINES = Need(
    lambda settings, task: isinstance(settings.goal_kind(task), Pose | Angled),
    "its goals hold a rotation, and the planners measure straight lines",
)
BARE = Need(
    lambda _, task: not trials.plays_as_bare(task), "a wrapper changes what the robot does or sees", "to-presets"
)
OF_PLANNERS = (NO_IMAGES, PLAY, STRAIGHT_LINES)


def unwrapped(*keys: str) -> Need:
    """A preset's knowledge of a robot holds only for the parts of the observation that its wrappers pass on."""
    reason = f"a wrapper changes the {'observation' if 'observation' in keys else 'goal'}"
    return Need(lambda _, task: trials.changed_by_wrappers(task) & set(keys), reason, "to-presets")


def idle_if(lacks: Callable[[Any], object], reason: str) -> Need:
    return Need(lambda settings, _: lacks(settings), reason, "to-warn")


def lacking(settings: Any, task: Task, names: Container[str], matters: str = "always") -> dict[str, Need]:
    """For each of these settings: its first need of that weight that is not met, with `instead` filled in."""
    # A user's class may give an inherited setting another default, and that must not lose its needs.
    classes = filter(dataclasses.is_dataclass, reversed(type(settings).__mro__))
    found: dict[str, Need] = {}
    for name, field in {one.name: one for cls in classes for one in dataclasses.fields(cls) if one.metadata}.items():
        default = field.default_factory() if callable(field.default_factory) else field.default
        for need in field.metadata.get("needs", ()) if name in names else ():
            instead = default if need.instead is ... else need.instead
            if need.matters == matters and getattr(settings, name) != instead and need.lacks(settings, task):
                found.setdefault(name, need._replace(instead=instead))
    return found
