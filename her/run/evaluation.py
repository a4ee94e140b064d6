"""Measures a policy's success rate, in a run and after it."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from her.engine.comm import Communicator, world
from her.envs.batch import BatchedEnv, StockEnvs
from her.envs.rollout import Episode, play_policy
from her.envs.task import Factory
from her.nets.policy import Policy
from her.nets.reader import GOAL_KEYS
from her.run.trained import open_trained
from her.seeding import Purpose, episode_seeds
from her.settings import Spec

NO_FLAG = (
    "note: the task reported neither is_success nor success in its info, so there is no success rate. "
    "The mean return is reported instead."
)
EPISODES = Spec("episodes", int, (), False, "episodes to play", low=1, high=10_000_000)
SEED = Spec("seed", int, (), False, "chooses the episodes", low=0)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    z = 1.959963984540054
    centre = successes + z * z / 2
    spread = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    low, high = ((centre + sign * spread) / (trials + z * z) for sign in (-1, 1))
    return low if successes else 0.0, high if successes < trials else 1.0


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean. One value has none."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values))
    return [float(np.mean(values) + sign * half) for sign in (-1, 1)]


def _summary(episode: Episode) -> dict[str, Any]:
    seen, distance = episode.observations, None
    if tuple(seen) == GOAL_KEYS:
        distance = float(np.linalg.norm((seen["achieved_goal"][-1] - seen["desired_goal"][-1]).ravel()))
    return {
        "seed": episode.seed,
        "success": None if np.isnan(episode.success).all() else bool(episode.success[-1] == 1),
        "return": float(episode.rewards.sum()),
        "final_distance": distance,
        "steps": len(episode),
    }


def measure(
    policy: Policy, envs: BatchedEnv, horizon: int, seeds: Sequence[int], ranks: Communicator
) -> dict[str, Any]:
    """Plays one episode a seed, without noise, shared out among the ranks. All ranks get the result."""
    own = seeds[ranks.rank :: ranks.size]
    with ranks.together():
        records = [_summary(episode) for episode in play_policy(policy, envs, own, horizon)]
    shares = ranks.allgather(records)
    records = [shares[index % ranks.size][index // ranks.size] for index in range(len(seeds))]
    flagged = any(record["success"] is not None for record in records)
    successes = sum(bool(record["success"]) for record in records)
    returns = [record["return"] for record in records]
    return {
        "success_rate": successes / len(records) if flagged else None,
        "interval": list(wilson_interval(successes, len(records))) if flagged else None,
        "episodes": len(records),
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "return_interval": mean_interval(returns),
        "per_episode": records,
    }


def evaluate(
    policy: str | os.PathLike[str],
    env: str | Factory | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Evaluates a saved policy on the stock environment. Returns what `her eval --json` prints."""
    ranks = world()
    with ranks.ending_job_on_failure():
        with ranks.together():
            episodes, seed = EPISODES.parse(episodes), SEED.parse(seed)
        loaded, task = open_trained(policy, env, env_kwargs, ranks)
        # One copy at a time: an episode then follows from its seed, whatever the rank count.
        with contextlib.closing(task), contextlib.closing(StockEnvs(task.make, 1)) as envs:
            result = measure(loaded, envs, task.horizon, episode_seeds(episodes, seed, Purpose.EVALUATION), ranks)
    if result["success_rate"] is None:
        ranks.note(NO_FLAG)
    return {"env": task.name, "seed": seed, "policy_steps": loaded.origin.get("steps")} | result
