"""Measures a policy's success rate, in a run and after it."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from her.engine.comm import Communicator, world
from her.envs.batch import BatchedEnv, StockEnvs
from her.envs.rollout import play
from her.envs.task import Factory
from her.nets.policy import Policy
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


def measure(
    policy: Policy, envs: BatchedEnv, horizon: int, seeds: Sequence[int], ranks: Communicator
) -> dict[str, Any]:
    """Plays one episode a seed, without noise, shared out among the ranks. All ranks get the result."""
    own = seeds[ranks.rank :: ranks.size]
    records: list[dict[str, Any]] = []
    with ranks.together():
        for start in range(0, len(own), envs.width):
            for episode in play(envs, own[start : start + envs.width], horizon, policy.act):
                achieved, desired = (episode.observations[key][-1] for key in ("achieved_goal", "desired_goal"))
                flagged = not np.isnan(episode.success).all()
                records.append(
                    {
                        "seed": episode.seed,
                        "success": bool(episode.success[-1] == 1) if flagged else None,
                        "return": float(episode.rewards.sum()),
                        "final_distance": float(np.linalg.norm((achieved - desired).ravel())),
                        "steps": len(episode),
                    }
                )
    shares = ranks.allgather(records)
    records = [shares[index % ranks.size][index // ranks.size] for index in range(len(seeds))]
    flagged = any(record["success"] is not None for record in records)
    successes = sum(bool(record["success"]) for record in records)
    return {
        "success_rate": successes / len(records) if flagged else None,
        "interval": list(wilson_interval(successes, len(records))) if flagged else None,
        "episodes": len(records),
        "mean_return": float(np.mean([record["return"] for record in records])),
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
