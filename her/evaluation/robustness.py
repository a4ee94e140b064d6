"""Measures how a policy's success changes when one thing about its task does."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from her.engine.ranks import world
from her.engine.seeding import Purpose, episode_seeds
from her.envs import fit
from her.errors import InputError
from her.evaluation.success import EPISODES, SEED, outcomes, summarised, with_intervals
from her.evaluation.trained import open_trained
from her.settings.fields import Spec

_OF_ANY_TASK = {"delay": Spec("delay", int, low=0, high=100), "noise": Spec("noise", float, low=0)}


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
    own = plain.robot.varies if plain.robot else ()
    conditions = []
    with ranks.together():
        for name, values in varied.items():
            wraps = name in _OF_ANY_TASK and name not in own
            if wraps:
                fit.require(plain, f"--vary {name}", actions="continuous", goals=True)
            conditions += [(name, _OF_ANY_TASK[name].parse(one) if wraps else one, wraps) for one in values]

    def opened(name: str, value: Any, wraps: bool) -> Any:
        changed = (kwargs or {}) | ({} if wraps else {name: value})
        try:
            return contextlib.closing(open_trained(policy, kwargs=changed, ranks=ranks, **named)[1])
        except InputError as error:
            error.args = (f"--vary {name}={value} cannot be used. {error}",)
            raise

    for condition in conditions:  # a bad value shows before any episode is played
        with opened(*condition):
            pass
    rows = []
    with ranks.ending_job_on_failure():
        for name, value, wraps in conditions:
            with opened(name, value, wraps) as task:
                envs = task.one_instance(Imperfect(task.env, **{name: value})) if wraps else task.envs
                result = with_intervals(summarised(outcomes(policy, envs, task.horizon, seeds, ranks)))
            rows.append({"name": name, "value": value} | {key: result[key] for key in result if key != "per_episode"})
    return {"env": plain.name, "seed": SEED.parse(seed), "policy_steps": policy.origin.get("steps"), "vary": rows}
