"""A checked task: how to make it, its spaces and its horizon."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from her.envs import lookup, upstream
from her.envs.batch import BatchedEnv, StockEnvs
from her.envs.rollout import Episode, play
from her.envs.spaces import controls_for, reader_for
from her.envs.team import Team, is_parallel_env
from her.errors import InputError
from her.nets.controls import joined
from her.nets.reader import GOAL_KEYS, Observations
from her.seeding import Purpose, episode_seeds, stream

Factory = Callable[[], Any]

_LONGEST_PROBE = 2000  # steps to wait for a task without a declared time limit to end by itself
_FALLBACK_HORIZON = 1000
_LIGHT_PACKAGES = ("her.tasks", "gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "mpe2")
_LIGHT_WIDTH = 16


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
        self.reader = reader_for(self.env.observation_space, self.name)
        self.shapes, self.actions = self.reader.shapes, self.env.action_space
        self.controls = controls_for(self.actions, self.name)
        self.is_team = isinstance(self.env.unwrapped, Team)
        self.action_spaces = {"action": self.controls}
        if self.is_team:
            self.action_spaces = {str(agent): own for agent, own in self.env.unwrapped.controls.items()}
        if self.reader.form == "goal" and (extra := set(self.env.observation_space.spaces) - set(GOAL_KEYS)):
            self.notes.append(f"note: the policy ignores the observation's other keys: {', '.join(sorted(extra))}.")
        self.horizon = self.horizon or self._observed_horizon()
        self.robot = self._unchanged_robot()
        self.batched = self.robot and not stock

    @property
    def innermost(self) -> Any:
        """The environment that the task's author wrote."""
        return self.env.unwrapped.game.unwrapped if self.is_team else self.env.unwrapped

    @property
    def uses_mujoco(self) -> bool:
        return any(hasattr(self.innermost, name) for name in ("model", "single_agent_env"))

    def make(self, **extra: Any) -> Any:
        upstream.load_robotics()
        if isinstance(self._source, str):
            env = lookup.make_limited(self._source, self._limit, self._kwargs | extra)
        else:
            env = self._source(**self._kwargs | extra)
        if not isinstance(env, gym.Env):
            if is_parallel_env(env):
                return Team(env)
            raise InputError(
                f"The factory returned {type(env).__name__}. It must return a gymnasium.Env, "
                "or a PettingZoo ParallelEnv."
            )
        if hasattr(self, "env") and env.unwrapped is self.env.unwrapped:
            raise InputError("The factory returned the same environment twice. Build a new one in each call.")
        return env

    def copies(self, stock_width: int = 8) -> BatchedEnv:
        """Stock copies are few, because each may hold a whole model in memory."""
        if self.batched:
            from her.envs.simulator import simulator_for

            return simulator_for(self.make().unwrapped)
        light = type(self.innermost).__module__.startswith(_LIGHT_PACKAGES)
        return StockEnvs(self.make, _LIGHT_WIDTH if light else stock_width)

    def random_episodes(self, count: int, horizon: int, envs: BatchedEnv | None = None) -> list[Episode]:
        return list(self.each_random_episode(count, horizon, envs))

    def each_random_episode(self, count: int, horizon: int, envs: BatchedEnv | None = None) -> Iterator[Episode]:
        """The same episodes on every rank and in every run, for checks."""
        rng = stream(0, Purpose.CHECK)

        def choose(observations: Observations) -> np.ndarray:
            actions = [controls.sample(rng) for controls in self.action_spaces.values()]
            return joined(actions) if self.is_team else actions[0]

        with contextlib.closing(envs or StockEnvs(self.make, 1)) as envs:
            for seed in episode_seeds(count, 0, Purpose.CHECK):
                yield from play(envs, [seed], horizon, choose)

    def close(self) -> None:
        self.env.close()

    def _observed_horizon(self) -> int:
        episodes = self.random_episodes(4, _LONGEST_PROBE)
        lengths = {len(episode) for episode in episodes}
        longest, all_ended = max(lengths), all(episode.terminated for episode in episodes)
        if self.reader.form != "goal" and (all_ended or longest == _LONGEST_PROBE):  # no default depends on it there
            horizon = max(_FALLBACK_HORIZON, longest * all_ended)
            self.notes.append(
                f"note: {self.name} shows no time limit. Episodes are cut at {horizon} steps; "
                "--max-episode-steps changes that."
            )
            return horizon
        if longest == _LONGEST_PROBE or (all_ended and len(lengths) > 1):
            raise InputError(
                f"{self.name} has no time limit, so an episode might never end. Set --max-episode-steps, "
                "or register the task with max_episode_steps."
            )
        if not self.is_team:  # PettingZoo has no way to declare one
            self.notes.append(
                f"note: {self.name} declares no time limit. Episodes are cut at {longest} steps, the longest "
                "seen in the start-up check; --max-episode-steps changes that."
            )
        return longest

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
