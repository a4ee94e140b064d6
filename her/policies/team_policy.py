"""The policy of maddpg: an actor for each agent, which sees that agent's observation alone."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from her.errors import InputError
from her.formats.storage import State
from her.policies.actions import ActionSpec, joined, separated
from her.policies.observations import Observations, ObservationSpec, normalised
from her.policies.policy import Layers, Policy, layers_state, saved_layers, through


def gru(xp: Any, gates: Any, window: Any) -> Any:
    """A gated recurrent unit's last state [n, size], after a window [n, steps, inputs]. `xp` is numpy or torch."""
    (input_weight, input_bias), (state_weight, state_bias) = gates
    size = len(state_weight)
    given = window @ input_weight + input_bias
    state = xp.zeros_like(given[:, 0, :size])
    for step in range(window.shape[1]):
        carried = state @ state_weight + state_bias
        opening = 0.5 + 0.5 * xp.tanh(0.5 * (given[:, step, size:] + carried[:, size:]))  # the logistic function
        proposed = xp.tanh(given[:, step, :size] + opening[:, :size] * carried[:, :size])
        state = proposed + opening[:, size:] * (state - proposed)
    return state


@dataclass(frozen=True, eq=False, repr=False)
class TeamPolicy(Policy):
    KIND = "team"

    action_spec: dict[str, ActionSpec]
    mean: np.ndarray  # of all agents' features, side by side
    std: np.ndarray
    actors: list[Layers]  # with a window, the first two layers are a GRU's
    actor_of: list[int]  # for each agent
    window_length: int

    @property
    def remembers(self) -> bool:
        return self.window_length > 1

    def act(self, observation: Any) -> dict[Any, Any]:
        """An action for each agent that has an observation, as PettingZoo's parallel API takes them."""
        if not isinstance(observation, Mapping) or not set(map(str, observation)) <= self.action_spec.keys():
            raise InputError(
                f"act takes a dict of observations by agent. The agents are {', '.join(self.action_spec)}."
            )
        if not observation:
            return {}
        present = dataclasses.replace(
            self.observation_spec, shapes={str(key): self.observation_spec.shapes[str(key)] for key in observation}
        )
        given, batch = present.checked(observation, self.origin.get("env", "another task"))
        absent = {
            key: blank.repeat(np.prod(batch, dtype=int), 0) for key, blank in self.observation_spec.blank().items()
        }
        self.notice_resets(absent | given)
        rows = self.choose(absent | given)
        actions = separated(rows.reshape(*batch, rows.shape[1]), self.action_spec)
        return {agent: actions[str(agent)] for agent in observation}

    def choose(self, observations: Observations) -> np.ndarray:
        outputs = zip(self.action_spec.values(), self.outputs(observations), strict=True)
        return joined([own.to_task_units(x.argmax(1) if own.discrete else np.tanh(x)) for own, x in outputs])

    def outputs(self, observations: Observations) -> list[np.ndarray]:
        """Each agent's logits, or its action before tanh. Call it once a step."""
        parts = [self.observation_spec.encoded(agent, observations[agent]) for agent in self.action_spec]
        inputs = self.window(normalised(np.concatenate(parts, 1), self.mean, self.std), self.window_length)
        windows = np.split(inputs, np.cumsum([part.shape[1] for part in parts])[:-1], axis=2)
        actors = zip((self.actors[index] for index in self.actor_of), windows, strict=True)
        if self.remembers:
            return [through(layers[2:], gru(np, layers[:2], window)) for layers, window in actors]
        return [through(layers, window[:, 0]) for layers, window in actors]

    def state(self) -> State:
        state = {name: getattr(self, name) for name in ("mean", "std", "actor_of", "window_length")}
        for index, action_spec in enumerate(self.action_spec.values()):
            state |= action_spec.state(f"agent.{index}.")
        for index, layers in enumerate(self.actors):
            state |= layers_state(layers, f"actor.{index}.")
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        observation_spec = ObservationSpec.from_state(state)
        action_spec = {
            agent: ActionSpec.from_state(state, f"agent.{index}.")
            for index, agent in enumerate(observation_spec.shapes)
        }
        actors = [saved_layers(state, f"actor.{index}.") for index in range(max(state["actor_of"]) + 1)]
        return cls(
            observation_spec,
            action_spec,
            state["mean"],
            state["std"],
            actors,
            state["actor_of"],
            state["window_length"],
        )
