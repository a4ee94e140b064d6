"""Copies of any Gymnasium environment, stepped as one batch."""

import copy
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from her.engine.stepping import Step
from her.engine.task_calls import calling_task
from her.errors import InputError
from her.policies.entries import plain_array
from her.policies.observations import Observations, ObservationSpec
from her.policies.pacing import Pace
from her.robots import stability, upstream

SUCCESS_KEYS = ("is_success", "success")
OLD_GYM = (
    "It seems written for the old Gym API. Port it to Gymnasium's, or use the adapter: `pip install shimmy`, and "
    "wrap it as shimmy.GymV21CompatibilityV0(env=your_env)."
)
VECTOR_ENV = (
    "That is a Gymnasium vector environment, and her makes and steps its own copies. Give the id of a single "
    "environment, or a function that returns one; --copies sets their number."
)
_FOUR_VALUES = f"The task's step returns four values, not (observation, reward, terminated, truncated, info). {OLD_GYM}"


class StockEnvs:
    """Gymnasium environments, stepped in turn. What they return is copied, since they may reuse it."""

    def __init__(
        self, make: Callable[[], gym.Env], width: int, spec: ObservationSpec, first: gym.Env | None = None
    ) -> None:
        self.width = width
        self.instances = [] if first is None else [first]
        self._make = make
        self._spec = spec

    def reset(self, seeds: Sequence[int]) -> Observations:
        while len(self.instances) < len(seeds):
            self.instances.append(self._make())
        with calling_task():
            return _stacked([self._reset(env, seed) for env, seed in zip(self.instances, seeds, strict=False)])

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        with calling_task():
            rows = [self._step(self.instances[index], action) for action, index in zip(actions, copies, strict=True)]
        observations, rewards, terminations, truncations, success, infos = zip(*rows, strict=True)
        columns = map(np.array, (rewards, terminations, truncations, success))
        return Step(_stacked(observations), *columns, list(infos))  # type: ignore[call-arg, arg-type]

    def unstable(self, copy: int) -> bool:
        return stability.take_warnings(getattr(self.instances[copy].unwrapped, "data", None))

    def close(self) -> None:
        while self.instances:
            self.instances.pop().close()

    def _reset(self, env: gym.Env, seed: int) -> Observations:
        return _copied(reset(env, seed), self._spec)

    def _step(self, env: gym.Env, action: np.ndarray) -> tuple[Any, ...]:
        try:
            result = env.step(action.copy())
        except ValueError as error:  # as a wrapper unpacks the result
            if "expected 5, got 4" not in str(error):
                raise
            raise InputError(_FOUR_VALUES) from error
        if len(result) == 4:
            raise InputError(_FOUR_VALUES)
        if len(result) != 5 or not isinstance(result[4], Mapping) or plain_array(result[1]).size != 1:
            raise InputError(
                "The task's step must return (observation, reward, terminated, truncated, info), "
                "with one number as the reward and a dict as the info, as in Gymnasium 1.0."
            )
        observation, reward, terminated, truncated, info = result
        outcome = plain_array(reward, np.float64).item(), bool(terminated), bool(truncated)
        return _copied(observation, self._spec), *outcome, success_flag(info), _snapshot(info)


class Paced(gym.Wrapper):
    """Steps in real time."""

    def __init__(self, env: gym.Env, pace: Pace) -> None:
        super().__init__(env)
        self._pace = pace

    def reset(self, **options: Any) -> Any:
        iter(self._pace)
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        next(self._pace)
        return self.env.step(action)


class Watched(gym.Wrapper):
    """Hands each observation, as the task gave it, to `watch`."""

    def __init__(self, env: gym.Env, watch: Callable[[Any], object]) -> None:
        super().__init__(env)
        self._watch = watch

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._watch(result[0])
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._watch(result[0])
        return result


def reset(env: gym.Env, seed: int) -> Any:
    """The first observation of the episode that follows from this seed."""
    seed_global_generators(seed)
    # Some tasks' reset ignores its seed, so np_random is set to the generator that the seed would give.
    env.unwrapped.np_random = np.random.default_rng(seed)
    upstream.forget_last_episode(env.unwrapped)
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if not re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise
        raise InputError(f"The task's reset must take seed and options ({error}). {OLD_GYM}") from error
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"The task's reset must return (observation, info). {OLD_GYM}")
    return result[0]


def seed_global_generators(seed: int) -> None:
    """Many tasks draw from Python's or NumPy's global generator, and a seed must still fix the episode."""
    random.seed(seed)
    np.random.seed(seed)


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
    if hasattr(value, "detach"):
        return plain_array(value)[()]
    return copy.copy(value) if isinstance(value, np.ndarray | set) else value


def _copied(observation: Any, observation_spec: ObservationSpec) -> Observations:
    arrays = {}
    parts = observation_spec.parts(observation)
    for key, declared in observation_spec.shapes.items():
        if key not in parts:
            raise InputError(f"The task returned an observation without {key!r}. Return what its space declares.")
        arrays[key] = plain_array(parts[key], observation_spec.dtype(key))
        if key in observation_spec.images and not np.array_equal(arrays[key], parts[key]):
            raise InputError(f"The task's {key} holds values that are no bytes. Give whole numbers from 0 to 255.")
        if arrays[key].shape != declared:
            raise InputError(
                f"The task returned {key!r} with shape {arrays[key].shape}, but its observation_space "
                f"declares {declared}. Make the two agree."
            )
    return arrays


def _stacked(observations: Sequence[Observations]) -> Observations:
    return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
