"""A checked task: how to make it, its spaces and its horizon."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from her.envs import lookup, upstream
from her.envs.batch import BatchedEnv, StockEnvs
from her.envs.rollout import Episode, play
from her.envs.spaces import controls_for, reader_for
from her.envs.team import Team, is_parallel_env
from her.errors import InputError
from her.nets.controls import joined
from her.nets.policy import Policy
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

    def require(
        self,
        who: str,
        *,
        actions: Literal["continuous", "discrete"] | None = None,
        goals: bool = False,
        images: bool = False,
        team: bool = False,
    ) -> None:
        """Refuses a task that `who` cannot take. `goals` and `team` are needs; `images` is a permission."""
        name, discrete = self.name, self.controls.discrete
        if self.is_team and not team:
            raise InputError(f"{name} has several agents, and {who} takes one. Train it with --algo maddpg.")
        if team and not self.is_team:
            raise InputError(
                f"{name} has one agent, and {who} needs a PettingZoo parallel task, such as mpe2:simple_spread_v4."
            )
        others = "--algo dqn or ppo" if discrete else "--algo ddpg or ppo"
        if goals and self.reader.form != "goal":
            missing = [key for key in GOAL_KEYS if key not in self.shapes or self.reader.form != "dict"]
            raise InputError(
                f"{name} is not a goal task: its observation space lacks {', '.join(missing)}. {who} needs a Dict "
                f"space of observation, achieved_goal and desired_goal, and a compute_reward method. "
                f"Plain tasks train with {others}."
            )
        if actions and discrete != (actions == "discrete"):
            raise InputError(
                f"{name} has {'discrete' if discrete else 'continuous'} actions ({self.actions}), and {who} needs "
                f"{actions} ones. Use {others}, or convert them in a gymnasium.ActionWrapper."
            )
        if self.reader.form == "image" and not images:
            raise InputError(
                f"{name}'s observation is an image, and {who} takes state vectors. Use --algo dqn, "
                "or encode it as a feature vector in a wrapper."
            )

    def position_indices(self, given: str | None, observation_width: int) -> list[int]:
        """Where an agent's position is in its flattened observation: from a setting, or else from the task."""
        found = getattr(self.innermost, "position_indices", ())
        if not self.is_team and self.env.has_wrapper_attr("position_indices"):
            found = self.env.get_wrapper_attr("position_indices")
        words = given.replace(",", " ").split() if given else list(map(str, found))
        if not words or not all(word.isdecimal() and int(word) < observation_width for word in words):
            raise InputError(
                f"{self.name} must say which of its {observation_width} observed numbers are an agent's position, "
                f"counted from 0{f', not {given or found}' * bool(words)}. Pass --position-indices 0,1, "
                "or give the environment an attribute position_indices = (0, 1)."
            )
        return list(map(int, words))

    def require_fit(self, policy: Policy) -> None:
        own = policy.reader.shapes | {f"{k} (chosen)": v.low.shape for k, v in policy.action_spaces.items()}
        wanted = self.shapes | {f"{k} (chosen)": v.low.shape for k, v in self.action_spaces.items()}
        remedy = f"It was trained on {policy.origin.get('env')}: use that task, or train a policy for this one."
        differences = [f"{k} {own.get(k)} against {wanted.get(k)}" for k in own | wanted if own.get(k) != wanted.get(k)]
        if policy.reader.one_hot != self.reader.one_hot:
            differences.append(f"discrete values {policy.reader.one_hot} against {self.reader.one_hot}")
        if differences:
            raise InputError(f"The policy's shapes don't fit {self.name}: {', '.join(differences)}. {remedy}")
        if not all(controls.matches(self.action_spaces[key]) for key, controls in policy.action_spaces.items()):
            raise InputError(f"The policy's action bounds are not those of {self.name} ({self.actions}). {remedy}")

    def close(self) -> None:
        self.env.close()

    def _observed_horizon(self) -> int:
        episodes = self.random_episodes(4, _LONGEST_PROBE)
        lengths = {len(episode) for episode in episodes}
        ends_itself = len(lengths) == 1 or not all(episode.terminated for episode in episodes)
        if max(lengths) == _LONGEST_PROBE or not ends_itself:
            if self.reader.form != "goal":  # no default depends on the horizon there
                self.notes.append(
                    f"note: {self.name} has no time limit. Episodes are cut at {_FALLBACK_HORIZON} steps; "
                    "--max-episode-steps changes that."
                )
                return _FALLBACK_HORIZON
            raise InputError(
                f"{self.name} has no time limit, so an episode might never end. Set --max-episode-steps, "
                "or register the task with max_episode_steps."
            )
        if not self.is_team:  # PettingZoo has no way to declare one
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
