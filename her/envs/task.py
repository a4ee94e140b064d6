"""A checked task: how to make it, its spaces and its horizon."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from her.envs import lookup, upstream
from her.envs.batch import GOAL_KEYS, BatchedEnv, Observations, StockEnvs
from her.envs.rollout import Episode, play
from her.envs.spaces import check_goal_spaces
from her.errors import InputError
from her.nets.policy import Policy
from her.seeding import Purpose, episode_seeds, stream

Factory = Callable[[], gym.Env]

_LONGEST_PROBE = 2000  # steps to wait for a task without a declared time limit to end by itself


class Task:
    def __init__(
        self,
        source: str | Factory,
        kwargs: dict[str, Any] | None = None,
        max_episode_steps: int | None = None,
        stock: bool = False,
    ) -> None:
        self._source, self._kwargs, self._limit = source, kwargs or {}, max_episode_steps
        self.name = source if isinstance(source, str) else getattr(source, "__name__", "The factory's task")
        self.notes: list[str] = []
        self.env: Any = self.make()  # answers questions about the task; rollouts use copies
        self.horizon = max_episode_steps or _time_limit(self.env) or 0
        check_goal_spaces(self.env, self.name)
        self.actions: gym.spaces.Box = self.env.action_space
        self.shapes = {key: tuple(self.env.observation_space[key].shape) for key in GOAL_KEYS}
        if extra := set(self.env.observation_space.spaces) - set(GOAL_KEYS):
            self.notes.append(f"note: the policy ignores the observation's other keys: {', '.join(sorted(extra))}.")
        self.horizon = self.horizon or self._observed_horizon()
        self.robot = self._unchanged_robot()
        self.batched = self.robot and not stock

    def make(self, **extra: Any) -> Any:
        limit = {"max_episode_steps": self._limit} if self._limit else {}
        if isinstance(self._source, str):
            return lookup.make_env(self._source, **self._kwargs | limit | extra)
        upstream.load_robotics()
        env = self._source(**self._kwargs | extra)
        if not isinstance(env, gym.Env):
            raise InputError(f"The factory returned {type(env).__name__}. It must return a gymnasium.Env.")
        if hasattr(self, "env") and env.unwrapped is self.env.unwrapped:
            raise InputError("The factory returned the same environment twice. Build a new one in each call.")
        return env

    def copies(self, stock_width: int = 8) -> BatchedEnv:
        """Stock copies are few, because each holds a whole model in memory."""
        if self.batched:
            from her.envs.simulator import simulator_for

            return simulator_for(self.make().unwrapped)
        return StockEnvs(self.make, stock_width)

    def random_episodes(self, count: int, horizon: int, envs: BatchedEnv | None = None) -> list[Episode]:
        return list(self.each_random_episode(count, horizon, envs))

    def each_random_episode(self, count: int, horizon: int, envs: BatchedEnv | None = None) -> Iterator[Episode]:
        """The same episodes on every rank and in every run, for checks."""
        rng, box = stream(0, Purpose.CHECK), self.actions

        def choose(observations: Observations) -> np.ndarray:
            return rng.uniform(box.low, box.high, (1, *box.shape)).astype(box.dtype)

        with contextlib.closing(envs or StockEnvs(self.make, 1)) as envs:
            for seed in episode_seeds(count, 0, Purpose.CHECK):
                yield from play(envs, [seed], horizon, choose)

    def require_fit(self, policy: Policy) -> None:
        own, wanted = policy.shapes | {"action": policy.low.shape}, self.shapes | {"action": self.actions.shape}
        remedy = f"It was trained on {policy.origin.get('env')}: use that task, or train a policy for this one."
        if differences := [f"{key} {own[key]} against {wanted[key]}" for key in own if own[key] != wanted[key]]:
            raise InputError(f"The policy's shapes don't fit {self.name}: {', '.join(differences)}. {remedy}")
        if not np.allclose([policy.low, policy.high], [self.actions.low, self.actions.high]):
            raise InputError(f"The policy's action bounds are not those of {self.name} ({self.actions}). {remedy}")

    def close(self) -> None:
        self.env.close()

    def _observed_horizon(self) -> int:
        episodes = self.random_episodes(4, _LONGEST_PROBE)
        lengths = {len(episode) for episode in episodes}
        ends_itself = len(lengths) == 1 or not all(episode.terminated for episode in episodes)
        if max(lengths) == _LONGEST_PROBE or not ends_itself:
            raise InputError(
                f"{self.name} has no time limit, so an episode might never end. Set --max-episode-steps, "
                "or register the task with max_episode_steps."
            )
        self.notes.append(
            f"note: {self.name} declares no time limit. Episodes are cut at {max(lengths)} steps, the longest "
            "seen in the start-up check; --max-episode-steps changes that."
        )
        return max(lengths)

    def _unchanged_robot(self) -> bool:
        """Whether this is a Fetch or Hand task as shipped, so that our own stepping and rewards apply."""
        if self._kwargs or self._source not in lookup.robot_ids() or self.env.spec.additional_wrappers:
            return False
        from her.envs.simulator import simulator_for

        methods = (getattr(self.env.unwrapped, name) for name in ("compute_reward", "_is_success"))
        shipped = all(method.__module__.startswith("gymnasium_robotics.") for method in methods)
        # A patched class or a later gymnasium-robotics shows here.
        ours, stock = (self.random_episodes(1, 3, envs)[0] for envs in (simulator_for(self.make().unwrapped), None))
        same = shipped and _same_episode(ours, stock)
        if not same:
            self.notes.append(f"note: {self.name} differs from the task as shipped, so it takes the stock path.")
        return same


def _same_episode(first: Episode, second: Episode) -> bool:
    parts = ([episode.success, episode.rewards, *episode.observations.values()] for episode in (first, second))
    return all(a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-9) for a, b in zip(*parts, strict=True))


def _time_limit(env: Any) -> int | None:
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)
