"""Puts a run's parts together: its rows, inputs, sampler, goal strategy, explorer and aids."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.own_parts import OwnParts, try_policy_part
from her.agents.hindsight.settings import HindsightSettings
from her.engine.comm import Communicator
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.inputs.input import Inputs
from her.planners.planner import Planner
from her.replay.rows import Columns
from her.replay.view import STRATEGIES, uniform


class Parts:
    def __init__(
        self, settings: HindsightSettings, task: Task, world: Communicator, kinds: Sequence[type[Aid]]
    ) -> None:
        """`kinds` are the aids that are on, in the order in which they act. The user's come last."""
        self.settings = settings
        self._task = task
        spec, actions, goal = task.observation_spec, task.action_spec.size, settings.goal_kind(task)
        first_own = len(kinds) - len(settings.aid)
        own = kinds[first_own:]
        own_items = [item for kind in own for item in kind.policy_inputs(settings, task)]
        for item in own_items:
            try_policy_part(item, goal, task)
        items = [item for kind in kinds[:first_own] for item in kind.policy_inputs(settings, task)] + own_items
        items.sort(key=lambda item: "desired" in item.reads)
        self.inputs = Inputs(goal, items, settings.observation_clip, settings.normalised_clip)
        width, state = len(self.inputs.units), self.inputs.state_size
        observation = math.prod(task.shapes["observation"])
        # An image takes one column, for the number of its frame.
        self.columns = Columns(observation, goal.size or 1, actions, list(spec.images), self.inputs.history)

        self.aids: list[Aid] = []
        self.aid_inputs = 0  # they follow the policy's
        for kind in kinds:
            goal_inputs = slice(state, width + self.aid_inputs)
            self.aids.append(kind(Setup(settings, task, world, self.columns, goal, goal_inputs, tuple(self.aids))))
            self.aid_inputs += self.aids[-1].inputs
        if sum(aid.batch_rows for aid in self.aids) + settings.demo_samples >= settings.batch_size:
            raise InputError("demo_share and reach_share leave no room in a batch. Lower them, or raise batch_size.")
        self.layout = BatchLayout(width + self.aid_inputs, actions, state, len(spec.images))

        self.kept: dict[str, Any] = settings.kept()  # the settings that a policy notes, for a run that starts from it
        if own_items or any(kind.policy_planner is not Aid.policy_planner for kind in own):
            shared = vars(HindsightSettings()).keys() - {"aid"}
            names = (field.name for kind in own for field in dataclasses.fields(kind.Settings))
            self.kept |= {name: getattr(settings, name) for name in names if name not in shared}
        self._untried = self.aids[first_own:]

        self.own = OwnParts(settings, task, self.columns)
        self.explorer = self.own.explorer
        self.sampler = self.own.sampler or uniform
        self.strategy = self.demo_strategy = self.own.strategy or STRATEGIES[settings.relabel]
        for aid in self.aids:
            self.sampler = self.own.sampler or aid.wrap_sampler(self.sampler)
            self.strategy = self.strategy and aid.wrap_strategy(self.strategy)

    def planners(self) -> list[Planner | None]:
        """Of each aid. A user's is tried when it first appears."""
        planners = [aid.policy_planner() for aid in self.aids]
        for aid, planner in zip(self.aids, planners, strict=True):
            if planner is not None and aid in self._untried:
                self._untried.remove(aid)
                try_policy_part(planner, self.inputs.goal, self._task)
        return planners

    def aid_state(self) -> State:
        return {f"{type(aid).__name__}.{name}": getattr(aid, name) for aid in self.aids for name in aid.SAVED}

    def restore_aids(self, saved: State) -> None:
        for aid in self.aids if saved else ():
            for name in aid.SAVED:
                setattr(aid, name, saved.get(f"{type(aid).__name__}.{name}", getattr(aid, name)))
            aid.restored()
