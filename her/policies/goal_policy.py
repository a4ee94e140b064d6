"""The policy of the hindsight algorithms."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from her.errors import InputError
from her.formats.storage import State
from her.policies.actions import ActionSpec
from her.policies.contacts import saved_contacts
from her.policies.custom_actor import CustomActor
from her.policies.features import GoalFeatures
from her.policies.history import History
from her.policies.observations import GOAL_KEYS, Observations, ObservationSpec
from her.policies.planners import Stages, Waypoints, planner_state, saved_planner
from her.policies.policy import Layers, Policy, layers_state, saved_layers, through

LOG_STD_RANGE = (-5.0, 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class GoalPolicy(Policy):
    KIND = "goal-actor"

    action_spec: ActionSpec
    features: GoalFeatures
    mean: np.ndarray
    std: np.ndarray
    # Inputs past the features and the mode, and outputs past the actions, serve exploration only: `choose` leaves
    # the former 0 and ignores the latter.
    layers: Layers
    whitening: np.ndarray | None = None  # of the observation's columns, once standardised
    custom_actor: CustomActor | None = None  # in place of the layers
    mode: int = 0  # the first input past the features; 1 selects what was learnt with a goal bonus
    planner: Waypoints | Stages | None = None
    action_range: float = 1.0  # the share of the task's range that actions in [-1, 1] span

    @property
    def remembers(self) -> bool:
        return self.features.remembers or isinstance(self.planner, Stages)

    @property
    def history(self) -> History:
        observation, goal = (math.prod(self.observation_spec.shapes[key]) for key in GOAL_KEYS[:2])
        return self.features.history(observation, goal, self.action_spec.size)

    def reset(self, rows: Any = None) -> None:
        """Forgets the episode so far: in a batch, for all rows or for those that `rows` selects."""
        if rows is None:
            super().reset()
        for kept in self.memory.values():
            kept[rows] = 0

    def choose(self, observations: Observations) -> np.ndarray:
        if self.planner:
            observations = observations | {"desired_goal": self._next_goals(observations)}
        if not self.features.remembers:
            return self.to_task_units(self.actions(observations))
        reading = self.reading(observations)
        memory = self._recalled("row", np.zeros((len(reading), self.history.memory_size), np.float32))
        history = self.history.recall(memory, reading)
        actions = self.actions(observations, history)
        self.memory["row"] = self.history.remember(history, reading, actions)
        return self.to_task_units(actions)

    def to_task_units(self, actions: np.ndarray) -> np.ndarray:
        return self.action_spec.to_task_units(self.action_range * actions)

    def _next_goals(self, observations: Observations) -> np.ndarray:
        shape = observations["desired_goal"].shape
        observation, achieved, goals = (observations[key].reshape(shape[0], -1) for key in GOAL_KEYS)
        if isinstance(self.planner, Waypoints):
            return self.planner.next_goals(achieved, goals).reshape(shape)
        assert self.planner
        stage = self._recalled("stage", np.zeros(len(goals), int))
        self.planner.advance(stage, observation, achieved, goals)
        return self.planner.next_goals(stage, achieved, goals).reshape(shape)

    def _recalled(self, name: str, blank: np.ndarray) -> np.ndarray:
        kept = self.memory.setdefault(name, blank)
        if len(kept) != len(blank):
            raise InputError(
                f"This policy remembers the last steps of {len(kept)} episode(s), and is now given {len(blank)}. "
                "Keep each episode in its row of the batch, and call policy.reset() before a batch of another size."
            )
        return kept

    def actions(self, observations: Observations, history: np.ndarray | None = None) -> np.ndarray:
        """In [-1, 1]."""
        inputs = self.inputs(observations, history)
        if self.mode:
            inputs = np.concatenate([inputs, np.full((len(inputs), 1), self.mode, np.float32)], 1)
        return np.tanh(self.outputs(inputs)[0])

    def reading(self, observations: Observations) -> np.ndarray:
        return np.concatenate([self.observation_spec.encoded(key, observations[key]) for key in GOAL_KEYS[:2]], 1)

    def inputs(self, observations: Observations, history: np.ndarray | None = None) -> np.ndarray:
        """Normalised network inputs [n, width]."""
        spec = self.observation_spec
        observation, achieved, goal = (spec.encoded(key, observations[key]) for key in GOAL_KEYS)
        features = self.features.compute(np, observation, achieved, goal, history, acting=True)
        return self.features.normalise_(np, features, self.mean, self.std, self.whitening)

    def outputs(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions before tanh, and their log standard deviations, of which a deterministic actor has none."""
        x = self.custom_actor(inputs) if self.custom_actor else through(self.layers, inputs)
        size = self.action_spec.size
        return x[:, :size], x[:, size:].clip(*LOG_STD_RANGE)

    def state(self) -> State:
        state: State = {"features": vars(self.features) | {"contacts": None}, "mean": self.mean, "std": self.std}
        state |= {"mode": self.mode, "action_range": self.action_range}
        state |= self.features.contacts.state() if self.features.contacts else {}
        state |= self.custom_actor.state() if self.custom_actor else {}
        state |= {} if self.whitening is None else {"whitening": self.whitening}
        return state | planner_state(self.planner) | self.action_spec.state() | layers_state(self.layers)

    @classmethod
    def from_state(cls, state: State) -> Self:
        specs = ObservationSpec.from_state(state), ActionSpec.from_state(state)
        features = GoalFeatures(**state["features"] | {"contacts": saved_contacts(state)})
        fields = *specs, features, state["mean"], state["std"]
        custom_actor = CustomActor.from_state(state) if "actor" in state else None
        optional = state.get("whitening"), custom_actor, state.get("mode", 0), saved_planner(state)
        return cls(*fields, saved_layers(state), *optional, state.get("action_range", 1.0))


def waypoints_of(policy: Policy) -> Waypoints | None:
    return policy.planner if isinstance(policy, GoalPolicy) and isinstance(policy.planner, Waypoints) else None
