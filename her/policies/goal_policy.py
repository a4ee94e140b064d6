"""The policy of the hindsight algorithms: its planners, its inputs and its network."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from her.arrays import float32, library
from her.formats.storage import State
from her.goals.point import GOAL_KEYS, Reading
from her.inputs.history import History
from her.inputs.input import Inputs
from her.planners.planner import Planner
from her.policies.actions import ActionSpec
from her.policies.custom_actor import CustomActor
from her.policies.observations import Observations, ObservationSpec
from her.policies.policy import Layers, Policy, layers_state, saved_layers, through
from her.user_code.portable import packed, unpacked

LOG_STD_RANGE = (-5.0, 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class GoalPolicy(Policy):
    """A row of its memory holds the history's, and then each planner's."""

    KIND = "goal-actor"

    action_spec: ActionSpec
    inputs: Inputs
    mean: np.ndarray
    std: np.ndarray
    # The first layer may take more than the inputs and the mode, and the last may give more than the actions. Only
    # exploration uses those.
    layers: Layers
    whitening: np.ndarray | None = None  # of the observation's columns, once standardised
    custom_actor: CustomActor | None = None  # in place of the layers
    mode: int = 0  # follows the inputs; 1 selects what was learnt with a goal bonus
    action_range: float = 1.0  # the share of the task's range that actions in [-1, 1] span
    planners: Sequence[Planner] = ()  # each takes the goal that the one before it gives
    settings: dict[str, Any] = field(default_factory=dict)  # that a run must have to go on from this policy

    @functools.cached_property
    def history(self) -> History | None:
        return self.inputs.history

    @property
    def memory_size(self) -> int:
        return sum(part.memory_size for part in (self.history, *self.planners) if part)

    def step(self, observations: Observations, memory: Any) -> tuple[Any, Any]:
        xp, history = library(memory), self.history
        own = history.memory_size if history else 0
        observations, plans = self.planned(observations, memory[:, own:])
        if not history:
            return self.to_task_units(self.actions(observations)), plans
        reading = self.reading(observations)
        past = history.recall(memory[:, :own], reading)
        actions = self.actions(observations, past)
        return self.to_task_units(actions), xp.concatenate([history.remember(past, reading, actions), plans], axis=1)

    def planned(self, observations: Observations, memory: Any) -> tuple[Observations, Any]:
        """The observations with the goal that the networks are to head for, and the planners' next memory."""
        xp, kept, start = library(memory), [], 0
        for planner in self.planners:
            observations, own = planner.lead(xp, observations, memory[:, start : start + planner.memory_size])
            kept.append(float32(own))
            start += planner.memory_size
        return observations, xp.concatenate(kept, axis=1) if start else memory

    def route(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """The goals that a planner would lead through from one start, if any knows them."""
        routes = (planner.route(achieved.ravel(), desired.ravel()) for planner in self.planners)
        return next((route for route in routes if route is not None), None)

    def to_task_units(self, actions: Any) -> Any:
        return self.action_spec.to_task_units(self.action_range * actions)

    def actions(self, observations: Observations, history: Any = None) -> Any:
        """In [-1, 1], without the planners."""
        inputs = self.normalised(observations, history)
        xp = library(inputs)
        if self.mode:
            inputs = xp.concatenate([inputs, xp.full_like(inputs[:, :1], self.mode)], axis=1)
        return self.out_of_frame(observations, xp.tanh(self.outputs(inputs)[0]))

    def out_of_frame(self, observations: Observations, actions: Any) -> Any:
        """The networks' actions, in the task's frame."""
        goals = observations.get("achieved_goal"), observations.get("desired_goal")
        return self.inputs.goal.actions_out_of_frame(*goals, actions)

    def reading(self, observations: Observations) -> Any:
        """What the history is made of."""
        parts = [self.observation_spec.encoded(key, observations[key]) for key in GOAL_KEYS[:2]]
        return library(parts[0]).concatenate(parts, axis=1)

    def normalised(self, observations: Observations, history: Any = None) -> Any:
        """The network's inputs [n, width]."""
        observation, achieved, desired = (self.observation_spec.encoded(key, observations[key]) for key in GOAL_KEYS)
        xp = library(observation)
        values = self.inputs.compute(xp, Reading(observation, achieved, desired, history, acting=True))
        return self.inputs.normalise_(xp, values, self.mean, self.std, self.whitening)

    def outputs(self, inputs: Any) -> tuple[Any, Any]:
        """Actions before tanh, and their log standard deviations, of which a deterministic actor has none."""
        x = self.custom_actor(inputs) if self.custom_actor else through(self.layers, inputs)
        size = self.action_spec.size
        return x[:, :size], x[:, size:].clip(*LOG_STD_RANGE)

    def state(self) -> State:
        state: State = {name: getattr(self, name) for name in ("mean", "std", "mode", "action_range", "settings")}
        for name in ("inputs", "planners"):
            state[name] = packed(getattr(self, name), state, name)
        state |= self.custom_actor.state() if self.custom_actor else {}
        state |= {} if self.whitening is None else {"whitening": self.whitening}
        return state | self.action_spec.state() | layers_state(self.layers)

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            ObservationSpec.from_state(state),
            ActionSpec.from_state(state),
            layers=saved_layers(state),
            whitening=state.get("whitening"),
            custom_actor=CustomActor.from_state(state) if "actor" in state else None,
            **{name: unpacked(state[name], state) for name in ("inputs", "planners")},
            **{name: state[name] for name in ("mean", "std", "mode", "action_range", "settings")},
        )
