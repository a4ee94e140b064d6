"""The policy of hdqn: a meta-controller picks a subgoal, and a controller walks to it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from her.formats.storage import State
from her.policies.actions import ActionSpec
from her.policies.observations import Observations, ObservationSpec, normalised
from her.policies.policy import Layers, Policy, layers_state, saved_layers, through

_PLAIN_FIELDS = ("mean", "std", "position", "radius", "patience", "subgoals", "clusters", "visited")


@dataclass(frozen=True, eq=False, repr=False)
class SubgoalPolicy(Policy):
    KIND = "subgoals"

    action_spec: ActionSpec
    controller: Layers
    meta: Layers
    mean: np.ndarray
    std: np.ndarray
    position: list[int]  # the features that are the agent's position
    radius: float  # within which a subgoal is reached
    patience: int  # steps after which a subgoal is given up
    subgoals: np.ndarray  # [count, dimensions]: cluster centres, then places of unusual reward
    clusters: int
    visited: np.ndarray  # [places, dimensions], for the picture

    @property
    def remembers(self) -> bool:
        return True

    def choose(self, observations: Observations) -> np.ndarray:
        features = self.observation_spec.features(observations)
        best = self.subgoals[self.subgoal_values(features).argmax(1)]
        goal, age = self.recalled("goal", best), self.recalled("age", np.zeros(len(features), int))
        over = self.reached(features[:, self.position], goal) | (age >= self.patience) | (age == 0)
        self.memory.update(goal=np.where(over[:, None], best, goal), age=np.where(over, 0, age) + 1)
        return self.action_spec.to_task_units(self.action_values(features, self.memory["goal"]).argmax(1))

    def reached(self, position: Any, goal: Any) -> Any:
        """[n], for arrays or tensors [n, dimensions]."""
        return ((position - goal) ** 2).sum(-1) <= self.radius**2

    def meta_inputs(self, features: np.ndarray) -> np.ndarray:
        return normalised(features, self.mean, self.std)

    def controller_inputs(self, features: np.ndarray, goal: np.ndarray) -> np.ndarray:
        own = self.meta_inputs(features)
        wanted = normalised(goal, self.mean[self.position], self.std[self.position])
        return np.concatenate([own, wanted, wanted - own[..., self.position]], -1)

    def subgoal_values(self, features: np.ndarray) -> np.ndarray:
        return through(self.meta, self.meta_inputs(features))[:, : len(self.subgoals)]

    def action_values(self, features: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return through(self.controller, self.controller_inputs(features, goal))

    def state(self) -> State:
        state = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        return state | self.action_spec.state() | layers_state(self.controller) | layers_state(self.meta, "meta.")

    @classmethod
    def from_state(cls, state: State) -> Self:
        networks = saved_layers(state), saved_layers(state, "meta.")
        fields = {name: state[name] for name in _PLAIN_FIELDS}
        return cls(ObservationSpec.from_state(state), ActionSpec.from_state(state), *networks, **fields)
