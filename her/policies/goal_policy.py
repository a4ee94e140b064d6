"""The policy of the hindsight algorithms."""

import typing
from dataclasses import dataclass
from typing import Self

import numpy as np

from her.errors import InputError
from her.policies.actions import ActionSpec
from her.policies.custom_actor import CustomActor
from her.policies.inputs import GoalInput, InputRecipe
from her.policies.observations import GOAL_KEYS, Observations, ObservationSpec
from her.policies.policy import Layers, Policy, layers_state, saved_layers, through
from her.storage import State

LOG_STD_RANGE = (-5.0, 1.0)
_FIRST_FIELDS = {"goal_input", "observation_clip", "normalised_clip", "max_turn"}  # of a version 1 recipe


@dataclass(frozen=True, eq=False, repr=False)
class GoalPolicy(Policy):
    KIND = "goal-actor"

    action_spec: ActionSpec
    recipe: InputRecipe
    mean: np.ndarray
    std: np.ndarray
    # Inputs past the features and outputs past the actions serve exploration only: `choose` leaves the
    # former 0 and ignores the latter.
    layers: Layers
    whitening: np.ndarray | None = None  # of the observation's columns, once standardised
    custom_actor: CustomActor | None = None  # in place of the layers

    @property
    def action_specs(self) -> dict[str, ActionSpec]:
        return {"action": self.action_spec}

    @property
    def format_version(self) -> int:
        plain = self.whitening is None and self.custom_actor is None and self.recipe.goal_input != "relative-pose"
        return super().format_version if plain and self._recipe_state().keys() == _FIRST_FIELDS else 2

    def choose(self, observations: Observations) -> np.ndarray:
        raw, _ = self.outputs(self.inputs(observations))
        return self.action_spec.to_task_units(np.tanh(raw))

    def inputs(self, observations: Observations) -> np.ndarray:
        """Normalised network inputs [n, width]."""
        spec = self.observation_spec
        observation, achieved, goal = (spec.encoded(key, observations[key]) for key in GOAL_KEYS)
        features = self.recipe.features(np, observation, achieved, goal, acting=True)
        return self.recipe.normalise_(np, features, self.mean, self.std, self.whitening)

    def outputs(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions before tanh, and their log standard deviations, of which a deterministic actor has none."""
        x = self.custom_actor(inputs) if self.custom_actor else through(self.layers, inputs)
        size = self.action_spec.size
        return x[:, :size], x[:, size:].clip(*LOG_STD_RANGE)

    def state(self) -> State:
        state: State = {"shapes": self.observation_spec.shapes, "recipe": self._recipe_state()}
        state |= self.custom_actor.state() if self.custom_actor else {}
        state |= {"sources": self.observation_spec.sources} if self.observation_spec.sources else {}
        state |= {} if self.whitening is None else {"whitening": self.whitening}
        return state | {"mean": self.mean, "std": self.std} | self.action_spec.state() | layers_state(self.layers)

    def _recipe_state(self) -> State:
        return {name: value for name, value in vars(self.recipe).items() if value or name in _FIRST_FIELDS}

    @classmethod
    def from_state(cls, state: State) -> Self:
        if state["recipe"]["goal_input"] not in typing.get_args(GoalInput):
            raise InputError("This kind of policy is from a newer release of her: upgrade her.")
        spec = ObservationSpec.from_state({"form": "goal", "one_hot": {}} | state)
        fields = spec, ActionSpec.from_state(state), InputRecipe(**state["recipe"]), state["mean"], state["std"]
        custom_actor = CustomActor.from_state(state) if "actor" in state else None
        return cls(*fields, saved_layers(state), state.get("whitening"), custom_actor)
