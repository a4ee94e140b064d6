"""Measures a policy's success rate, in a run and after it."""

import collections
import contextlib
import math
import os
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from her.engine.comm import Communicator
from her.engine.ranks import world
from her.engine.seeding import Purpose, episode_seeds
from her.engine.stepping import BatchedEnv
from her.envs.batch import SUCCESS_KEYS, Paced
from her.envs.rollout import Episode, play_policy
from her.envs.source import Factory
from her.envs.task import Task
from her.errors import InputError
from her.evaluation.conduct import conduct, episode_conduct
from her.evaluation.trained import open_trained
from her.goals.point import GOAL_KEYS
from her.policies.goal_policy import GoalPolicy
from her.policies.loading import role_of
from her.policies.pacing import Pace
from her.policies.policy import Policy
from her.settings.fields import Spec

_SATURATED = 0.99  # of the way from an action's centre to its bound
_MOST_DIAGNOSTICS = 100

IN_RUN_EPISODES = 100  # unless eval_episodes is set
NO_FLAG = (
    "note: the task reported neither is_success nor success in its info, so there is no success rate. "
    "The mean return is reported instead."
)
EPISODES = Spec("episodes", int, (), False, "episodes to play", low=1, high=10_000_000)
SEED = Spec("seed", int, (), False, "chooses the episodes", low=0)


class Outcome(NamedTuple):
    record: dict[str, Any]
    diagnostics: dict[str, float]


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    from scipy.stats import binomtest

    low, high = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean. One value has none."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values))
    return [float(np.mean(values) + sign * half) for sign in (-1, 1)]


def _summary(episode: Episode, policy: Policy) -> dict[str, Any]:
    seen = episode.observations
    distance = None
    goals: dict[str, Any] = {}
    if tuple(seen)[:3] == GOAL_KEYS and seen["desired_goal"].dtype != np.uint8:  # images have no distance
        distance = float(np.linalg.norm((seen["achieved_goal"][-1] - seen["desired_goal"][-1]).ravel()))
        goals = {"goal": seen["desired_goal"][-1].ravel().tolist()}
        start = seen["achieved_goal"][0].ravel()
        if isinstance(policy, GoalPolicy) and (route := policy.route(start, seen["desired_goal"][0])) is not None:
            goals["waypoints"] = [start.tolist(), *route.tolist()]
    goals |= {"conduct": own} if (own := episode_conduct(episode)) else {}
    return {
        "seed": episode.seed,
        "success": None if np.isnan(episode.success).all() else bool(episode.success[-1] == 1),
        "return": float(episode.rewards.sum()),
        "final_distance": distance,
        "steps": len(episode),
    } | goals


def _diagnostics(episode: Episode, policy: Policy) -> dict[str, float]:
    """The episode's share of actions at their bounds, and its means of the numbers in `info`."""
    values = {}
    if tuple(episode.observations)[:3] == GOAL_KEYS and not np.isnan(episode.success).all():
        goals = episode.observations["desired_goal"]
        # The last step's flag then says little. A task file's goal only follows its container or its support.
        if (goals != goals[0]).any() and episode.infos and "sensor_error" not in episode.infos[0]:
            values["success_at_any_step"] = float((episode.success == 1).any())
    if (action_spec := policy.action_specs.get("action")) and not action_spec.discrete:
        centre = (action_spec.high + action_spec.low) / 2
        reach = (action_spec.high - action_spec.low) / 2
        values["saturated_share"] = float((np.abs(episode.actions - centre) > _SATURATED * reach).mean())
    numbers = collections.defaultdict(list)
    for info in episode.infos:
        for key, value in info.items():
            if isinstance(value, Real | np.bool_) and math.isfinite(value) and key not in SUCCESS_KEYS:
                numbers[f"info/{key}"].append(float(value))
    return values | {name: float(np.mean(series)) for name, series in numbers.items()}


def _means(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    names = list(dict.fromkeys(name for row in rows for name in row))[:_MOST_DIAGNOSTICS]
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def outcomes(
    policy: Policy, envs: BatchedEnv, horizon: int, seeds: Sequence[int], ranks: Communicator
) -> list[Outcome]:
    """Plays one episode a seed, without noise, shared out among the ranks. All ranks get the result."""
    episodes = play_policy(policy, envs, seeds[ranks.rank :: ranks.size], horizon)
    with ranks.together():
        shares = [Outcome(_summary(one, policy), _diagnostics(one, policy)) for one in episodes]
    everyone = ranks.allgather(shares)
    return [everyone[i % ranks.size][i // ranks.size] for i in range(len(seeds))]


def summarised(played: Sequence[Outcome]) -> dict[str, Any]:
    records, details = zip(*played, strict=True)
    distances = [{"final_distance": one["final_distance"]} for one in records if one["final_distance"] is not None]
    flagged = any(record["success"] is not None for record in records)
    successes = sum(bool(record["success"]) for record in records)
    returns = [record["return"] for record in records]
    return {
        "success_rate": successes / len(records) if flagged else None,
        "episodes": len(records),
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "per_episode": list(records),
        "diagnostics": _means(distances) | _means(details),
    } | ({"conduct": conduct([one["conduct"] for one in records])} if all("conduct" in one for one in records) else {})


def switching_goals_note(measured: dict[str, Any]) -> str | None:
    if "success_at_any_step" not in measured["diagnostics"]:
        return None
    return (
        "note: the task sets a new goal within an episode, and success is read at the last step, so the success rate "
        "may stay near 0 however good the policy is. Go by the mean return, or let an episode keep one goal."
    )


def with_intervals(measured: dict[str, Any]) -> dict[str, Any]:
    """What `summarised` gave, as it is reported. SciPy takes a while to import, so training leaves these out."""
    records = measured["per_episode"]
    rate = measured["success_rate"]
    interval = None if rate is None else list(wilson_interval(round(rate * len(records)), len(records)))
    intervals = {"interval": interval, "return_interval": mean_interval([record["return"] for record in records])}
    return {name: value for name, value in (intervals | measured).items() if name != "diagnostics"}


def evaluate(
    policy: Policy | str | os.PathLike[str],
    env: str | Factory | gym.Env | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
    wrapper: Any = None,
    actor: Any = None,
    real_time: bool = False,
) -> dict[str, Any]:
    """Evaluates a policy on the stock environment. Returns what `her eval --json` prints."""
    ranks = world()
    with ranks.ending_job_on_failure():
        with ranks.together():
            episodes = EPISODES.parse(episodes)
            seed = SEED.parse(seed)
        loaded, task = open_trained(policy, env, env_kwargs, ranks, wrapper, actor)
        with contextlib.closing(task):
            with ranks.together():
                pace = _pace(loaded, task) if real_time else None
            if task.robot:
                task.robot.watch_conduct()
            envs = task.one_instance(Paced(task.env, pace)) if pace else task.envs
            seeds = episode_seeds(episodes, seed, Purpose.EVALUATION)
            result = summarised(outcomes(loaded, envs, task.horizon, seeds, ranks))
        if pace:
            overruns, worst = zip(*ranks.allgather((pace.overruns, pace.worst)), strict=True)
            result |= {"period": pace.period, "overruns": sum(overruns), "worst_overrun": max(worst)}
    if result["success_rate"] is None:
        ranks.note(NO_FLAG)
    if note := switching_goals_note(result):
        ranks.note(note)
    taken = {"policy": ranks.broadcast(role_of(loaded)), "policy_steps": loaded.origin.get("steps")}
    return {"env": task.name, "seed": seed} | taken | with_intervals(result)


def _pace(policy: Policy, task: Task) -> Pace:
    if not (period := policy.period or task.period):
        raise InputError(
            f"--real-time needs a period, and neither the policy nor {task.name} has one. "
            "Train with --period SECONDS, or give the task an attribute dt."
        )
    return policy.paced(period)
