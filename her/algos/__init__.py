"""One module for each algorithm, with its settings and its losses."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any

from her import aids
from her.agents.cycle import Agent
from her.agents.hindsight.agent import HindsightAgent
from her.agents.hindsight.contest import Contest, rival_settings
from her.agents.hindsight.learner import Learner
from her.agents.teaching import Teacher
from her.engine.context import Context
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.settings.fields import specs
from her.settings.run import RunSettings
from her.user_code import plugins


def find(name: str) -> Any:
    """The class of a built-in algorithm, or of a user's `module:Name`. It has a dataclass `Settings`."""
    if not plugins.is_name(name):
        return plugins.load(f"her.algos.{name.replace('-', '_')}:{name.title().replace('-', '')}", "algo")
    found = plugins.load(name, "algo")
    if not (inspect.isclass(found) and issubclass(found, Learner)):
        raise InputError(f"The algo {name} must be a subclass of her.Learner. See docs/guides/ideas.md.")
    return found


def settings_class(name: str, aid: Sequence[str] = ()) -> Any:
    """An algorithm's settings. A hindsight learner's include those of the built-in aids, and of these."""
    kind = find(name)
    owners: list[Any] = [kind, *aids.available(aid)]
    return _combined(*owners) if issubclass(kind, Learner) else kind.Settings


@functools.cache
def _combined(*owners: Any) -> type:
    """Earlier bases win, so the algorithm's comes first, and then the aids' from the last."""
    shared, declared = specs(Learner.Settings), dict.fromkeys(specs(RunSettings), RunSettings.__name__)
    for owner in (*owners[1:], owners[0]):
        own, name = owner.Settings, owner.__name__
        if not (issubclass(own, Learner.Settings) and "__dataclass_fields__" in vars(own)):
            base = "her.Learner" if owner is owners[0] else "her.Aid"
            raise InputError(f"{name}'s Settings must be a @dataclass(frozen=True) that subclasses {base}.Settings.")
        for field in inspect.get_annotations(own).keys() - shared.keys() if owner is not owners[0] else ():
            if declared.setdefault(field, own.__qualname__) != own.__qualname__:
                raise InputError(f"{name} declares the setting {field}, which exists already. Rename it.")
    bases = dict.fromkeys(owner.Settings for owner in (owners[0], *owners[:0:-1]))
    bases.pop(Learner.Settings, None)
    return dataclasses.make_dataclass("Settings", [], bases=tuple(bases), frozen=True)


def is_hindsight(name: str) -> bool:
    return issubclass(find(name), Learner)


def presets(name: str) -> str:
    """The name of its folder of presets."""
    return "hindsight" if is_hindsight(name) else name


def build(
    name: str,
    settings: Any,
    task: Task,
    context: Context,
    saved: State | None = None,
    played: list[list[Episode]] | None = None,
    teachers: Sequence[Teacher] = (),
) -> Agent:
    kind = find(name)
    arguments = (settings, task, context, saved)
    if teachers:
        return kind(*arguments, teachers).ready()
    if not issubclass(kind, Learner):
        return kind(*arguments).ready(played)
    if not settings.rival:
        return HindsightAgent(kind, aids.turned_on(settings), *arguments).ready(played)
    other = rival_settings(settings, task)
    rival = functools.partial(HindsightAgent, kind, aids.turned_on(other), other)
    return Contest(rival, kind, aids.turned_on(settings), *arguments).ready(played)
