"""Copies of any Gymnasium environment, stepped as one batch."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from her.envs.spaces import observation_spec_for
from her.errors import InputError
from her.policies.observations import Observations, ObservationSpec
from her.robots import upstream
from her.stepping import Step

SUCCESS_KEYS = ("is_success", "success")


class StockEnvs:
    """Gymnasium environments, stepped in turn. What they return is copied, since they may reuse it."""

    def __init__(self, make: Callable[[], gym.Env], width: int, first: gym.Env | None = None) -> None:
        self.width = width
        self._make = make
        self._envs = [] if first is None else [first]

    def reset(self, seeds: Sequence[int]) -> Observations:
        while len(self._envs) < len(seeds):
            self._envs.append(self._make())
        self._observation_spec = observation_spec_for(self._envs[0].observation_space, "The task")
        observations = []
        for env, seed in zip(self._envs, seeds, strict=False):
            seed_global_generators(seed)
            upstream.forget_last_episode(env.unwrapped)
            result = env.reset(seed=seed)
            if not isinstance(result, tuple) or len(result) != 2:
                raise InputError("The task's reset must return (observation, info), as in Gymnasium 1.0.")
            observations.append(_copied(result[0], self._observation_spec))
        return _stacked(observations)

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        rows = []
        for action, index in zip(actions, copies, strict=True):
            env = self._envs[index]
            result = env.step(action.copy())
            if len(result) != 5 or not isinstance(result[4], Mapping) or np.size(result[1]) != 1:
                raise InputError(
                    "The task's step must return (observation, reward, terminated, truncated, info), "
                    "with one number as the reward and a dict as the info, as in Gymnasium 1.0."
                )
            observation, reward, terminated, truncated, info = result
            ends = bool(terminated), bool(truncated)
            seen = _copied(observation, self._observation_spec)
            rows.append((seen, _scalar(reward), *ends, success_flag(info), _snapshot(info)))
        observations, rewards, terminations, truncations, success, infos = zip(*rows, strict=True)
        columns = map(np.array, (rewards, terminations, truncations, success))
        return Step(_stacked(observations), *columns, list(infos))  # type: ignore[call-arg, arg-type]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def seed_global_generators(seed: int) -> None:
    """Many tasks draw from them, and an episode must follow from its seed."""
    random.seed(seed)
    np.random.seed(seed)


def _scalar(value: Any) -> float:
    return float(np.asarray(value, dtype=np.float64).item())


def success_flag(info: Mapping[str, Any]) -> float:
    return next((float(bool(info[key])) for key in SUCCESS_KEYS if key in info), np.nan)


def _snapshot(info: Mapping[str, Any]) -> dict[str, Any]:
    # Only plain data is copied: an info may also hold a handle to the whole simulator.
    return {
        key: _snapshot(value) if isinstance(value, Mapping) else _copied_if_data(value) for key, value in info.items()
    }


def _copied_if_data(value: Any) -> Any:
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return type(value)(_snapshot(v) if isinstance(v, Mapping) else _copied_if_data(v) for v in value)
    return copy.copy(value) if isinstance(value, np.ndarray | set) else value


def _copied(observation: Any, observation_spec: ObservationSpec) -> Observations:
    arrays, parts = {}, observation_spec.parts(observation)
    for key, declared in observation_spec.shapes.items():
        if key not in parts:
            raise InputError(f"The task returned an observation without {key!r}. Return what its space declares.")
        arrays[key] = np.array(parts[key], np.uint8 if observation_spec.form == "image" else np.float64)
        if arrays[key].shape != declared:
            raise InputError(
                f"The task returned {key!r} with shape {arrays[key].shape}, but its observation_space "
                f"declares {declared}. Make the two agree."
            )
    return arrays


def _stacked(observations: Sequence[Observations]) -> Observations:
    return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
