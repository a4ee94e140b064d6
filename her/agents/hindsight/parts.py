"""Puts a run's parts together: its rows, inputs, sampler, goal strategy, explorer and aids."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.own_parts import OwnParts
from her.agents.hindsight.settings import HindsightSettings
from her.engine.comm import Communicator
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.replay.rows import Columns
from her.replay.view import STRATEGIES, GoalStrategy, Sampler
from her.user_code import plugins


class BuiltIn(NamedTuple):
    """What a run's settings turn on, apart from the user's own parts."""

    aids: Sequence[Callable[[Setup], Aid]]
    sampler: Sampler
    around_strategy: Callable[[GoalStrategy], GoalStrategy]


class Parts:
    def __init__(self, settings: HindsightSettings, task: Task, world: Communicator, built_in: BuiltIn) -> None:
        self.settings = settings
        spec = task.observation_spec
        observation, goal = (math.prod(task.shapes[key]) for key in ("observation", "desired_goal"))
        actions = task.action_spec.size
        self.features = settings.features(task)
        history = self.features.history(observation, goal, actions)
        self.columns = Columns(observation, 1 if spec.image_goals else goal, actions, list(spec.images), history)
        goal *= not spec.image_goals
        state_units = self.features.state_units(observation, goal, actions)
        self.units = state_units + self.features.goal_units(goal)  # of each feature

        self.aids: list[Aid] = []
        self.aid_inputs = 0  # they follow the features
        for make in [*built_in.aids, *map(_own_aid, settings.aid)]:
            goal_inputs = slice(len(state_units), len(self.units) + self.aid_inputs)
            self.aids.append(make(Setup(settings, task, world, self.columns, goal_inputs)))
            self.aid_inputs += self.aids[-1].inputs
        if sum(aid.batch_rows for aid in self.aids) + settings.demo_samples >= settings.batch_size:
            raise InputError("demo_share and reach_share leave no room in a batch. Lower them, or raise batch_size.")
        self.layout = BatchLayout(len(self.units) + self.aid_inputs, actions, len(state_units), len(spec.images))

        self.own = OwnParts(settings, task, self.columns)
        self.sampler = self.own.sampler or built_in.sampler
        self.explorer = self.own.explorer
        self.demo_strategy = strategy = self.own.strategy or STRATEGIES[settings.relabel]
        self.strategy = strategy and built_in.around_strategy(strategy)

    def aid_state(self) -> State:
        return {f"{type(aid).__name__}.{name}": getattr(aid, name) for aid in self.aids for name in aid.SAVED}

    def restore_aids(self, saved: State) -> None:
        for aid in self.aids if saved else ():
            for name in aid.SAVED:
                setattr(aid, name, saved.get(f"{type(aid).__name__}.{name}", getattr(aid, name)))
            aid.restored()


def _own_aid(name: str) -> Callable[[Setup], Aid]:
    kind = plugins.load(name, "aid")
    if not (inspect.isclass(kind) and issubclass(kind, Aid)):
        raise InputError(f"The aid {name} must be a subclass of her.Aid. See docs/guides/ideas.md.")
    plugins.require_signature(kind, f"The aid {name}'s constructor", "setup")
    return kind
