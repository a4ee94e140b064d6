"""One module for each algorithm, with its settings and its losses."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from her import aids
from her.agents.cycle import Agent
from her.agents.hindsight.agent import HindsightAgent
from her.agents.hindsight.learner import Learner
from her.agents.teaching import Teacher
from her.engine.context import Context
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.user_code import plugins


def find(name: str) -> Any:
    """The class of a built-in algorithm, or of a user's `module:Name`. It has a dataclass `Settings`."""
    if not plugins.is_name(name):
        return plugins.load(f"her.algos.{name.replace('-', '_')}:{name.title().replace('-', '')}", "algo")
    found = plugins.load(name, "algo")
    if not (inspect.isclass(found) and issubclass(found, Learner)):
        raise InputError(f"The algo {name} must be a subclass of her.Learner. See docs/guides/ideas.md.")
    own = found.Settings
    if not (
        issubclass(own, Learner.Settings) and "__dataclass_fields__" in vars(own) and dataclasses.is_dataclass(own)
    ):
        raise InputError(f"{name}'s Settings must be a @dataclass(frozen=True) that subclasses her.Learner.Settings.")
    return found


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
    agent = HindsightAgent(kind, aids.built_in(settings), *arguments) if issubclass(kind, Learner) else kind(*arguments)
    return agent.ready(played)
