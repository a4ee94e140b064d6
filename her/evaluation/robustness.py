"""Measures how a policy's success changes when one thing about its task does."""

import collections
import contextlib
import hashlib
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from her.engine.comm import Communicator
from her.engine.ranks import world
from her.engine.seeding import Purpose, episode_seeds
from her.engine.stepping import BatchedEnv
from her.envs import fit
from her.envs.rollout import Episode, play_policy
from her.envs.task import Task
from her.errors import InputError, suggestion
from her.evaluation.success import EPISODES, SEED, outcomes, summarised, with_intervals
from her.evaluation.trained import open_trained
from her.policies.policy import Policy
from her.settings.fields import Spec

_OF_ANY_TASK = {"delay": Spec("delay", int, low=0, high=100), "noise": Spec("noise", float, low=0)}
_FIRST_TRIAL = 2  # episodes, which is nearly always enough to show that a value has an effect
_RANDOM_TRIAL = 30  # episodes


class Imperfect(gym.Wrapper):
    """Delays the actions, and adds Gaussian noise to every float of the observation and the achieved goal."""

    def __init__(self, env: gym.Env, delay: int = 0, noise: float = 0) -> None:
        super().__init__(env)
        self._delay = delay
        self._noise = noise

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        space: Any = self.action_space
        self._rng = np.random.default_rng([seed or 0, 1])
        # Until the first action arrives, the robot gets the middle of its range.
        self._pending = collections.deque([(space.low + space.high) / 2] * self._delay)
        seen, info = self.env.reset(seed=seed, options=options)
        return self._sensed(seen), info

    def step(self, action: Any) -> Any:
        self._pending.append(action)
        seen, *rest = self.env.step(self._pending.popleft())
        return self._sensed(seen), *rest

    def _sensed(self, seen: Any) -> Any:
        return dict(seen) | {key: self._noisy(seen[key]) for key in ("observation", "achieved_goal")}

    def _noisy(self, part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: self._noisy(value) for key, value in part.items()}
        if isinstance(part, tuple):
            return tuple(map(self._noisy, part))
        return self._rng.normal(part, self._noise) if np.asarray(part).dtype.kind == "f" else part


def sweep_conditions(
    source: Any, varied: dict[str, Sequence[Any]], episodes: Any, seed: Any, kwargs: Any, **named: Any
) -> dict[str, Any]:
    """Plays the same episodes for each value of each name, and leaves all else as it is."""
    ranks = world()
    seeds = episode_seeds(EPISODES.parse(episodes), SEED.parse(seed), Purpose.EVALUATION)
    policy, plain = open_trained(source, kwargs=kwargs, ranks=ranks, **named)
    plain.close()
    conditions = _Conditions(policy, plain, ranks, kwargs or {}, named)
    with ranks.together():
        varied = {name: conditions.parsed(name, values) for name, values in varied.items()}
    rows = []
    with ranks.ending_job_on_failure():
        for name, values in varied.items():
            conditions.require_effect(name, values, seeds)
        for name, values in varied.items():
            for value in values:
                with conditions.opened({name: value}) as (envs, horizon):
                    result = with_intervals(summarised(outcomes(policy, envs, horizon, seeds, ranks)))
                del result["per_episode"]
                rows.append({"name": name, "value": value} | result)
    return {"env": plain.name, "seed": SEED.parse(seed), "policy_steps": policy.origin.get("steps"), "vary": rows}


class _Conditions:
    """Opens a policy's task with one thing changed."""

    def __init__(
        self, policy: Policy, plain: Task, ranks: Communicator, kwargs: dict[str, Any], named: dict[str, Any]
    ) -> None:
        self._policy = policy
        self._plain = plain
        self._ranks = ranks
        self._kwargs = kwargs
        self._named = named
        self._own = plain.robot.varies if plain.robot else ()
        self._wrapped = _OF_ANY_TASK.keys() - self._own

    def parsed(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        if name not in self._wrapped:
            return values
        fit.require(self._plain, f"--vary {name}", actions="continuous", goals=True)
        return list(map(_OF_ANY_TASK[name].parse, values))

    @contextlib.contextmanager
    def opened(self, change: dict[str, Any]) -> Iterator[tuple[BatchedEnv, int]]:
        wraps = change.keys() & self._wrapped
        kwargs = self._kwargs | ({} if wraps else change)
        try:
            task = open_trained(self._policy, kwargs=kwargs, ranks=self._ranks, **self._named)[1]
        except InputError as error:
            for name, value in change.items():
                hint = "" if "Did you mean" in str(error) else self._hint(name)
                error.args = (f"--vary {name}={value} cannot be used.{hint} {error}",)
            raise
        with contextlib.closing(task):
            if task.robot:
                task.robot.watch_conduct()
            yield task.one_instance(Imperfect(task.env, **change)) if wraps else task.envs, task.horizon

    def require_effect(self, name: str, values: Sequence[Any], seeds: Sequence[int]) -> None:
        """Refuses values whose episodes are identical, since their rows would claim a robustness that nothing tested.

        One of several values may be the task's own. A single value is compared with the unchanged task.
        """
        changes = [{name: value} for value in values] + [{}] * (len(values) == 1)
        twins = list(itertools.combinations(range(len(changes)), 2))
        # Random actions may show an effect that a weak policy misses, as by never touching its object.
        for trial in (seeds[:_FIRST_TRIAL], None, seeds):
            digests = {index: self._digests(changes[index], trial) for index in sorted(set().union(*twins))}
            twins = [(a, b) for a, b in twins if digests[a] == digests[b]]
            if not twins:
                return
        first, second = (changes[index] for index in twins[0])
        change, other = (second, f"with {name}={first[name]}") if second else (first, "without it")
        with self._ranks.together():
            raise InputError(
                f"--vary {name}={change[name]} changes nothing: every episode is exactly as it is {other}."
                f"{self._hint(name)} The task ignores it, or another setting overrides it. "
                "Leave it out, or try a value further away."
            )

    def _digests(self, change: dict[str, Any], seeds: Sequence[int] | None) -> list[bytes]:
        """Of the policy's episodes with these seeds, or else of random ones."""
        ranks = self._ranks
        with self.opened(change) as (envs, horizon), ranks.together():
            if seeds is None:
                digest = _digest(self._plain.each_random_episode(_RANDOM_TRIAL, horizon, envs))
            else:
                digest = _digest(play_policy(self._policy, envs, seeds[ranks.rank :: ranks.size], horizon))
        return ranks.allgather(digest)

    def _hint(self, name: str) -> str:
        constructors = [vars(kind).get("__init__") for kind in type(self._plain.innermost).__mro__]
        arguments = [key for one in filter(inspect.isfunction, constructors) for key in inspect.getfullargspec(one)[0]]
        known = {*_OF_ANY_TASK, *self._own, *arguments} - {"self"}
        return "" if name in known else suggestion(name, known, cutoff=0.75)


def _digest(episodes: Iterable[Episode]) -> bytes:
    digest = hashlib.sha256()
    for episode in episodes:
        for values in (episode.rewards, episode.success, *episode.observations.values()):
            digest.update((values.astype(np.float64) + 0.0).tobytes())  # adding 0.0 turns -0.0 into 0.0
    return digest.digest()
