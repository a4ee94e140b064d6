"""Refuses a `compute_reward` that remembers which goals were reached.

Random episodes seldom reach a goal, so the task is made to believe that one step did.
"""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from her.envs.layers import layers
from her.envs.task import Task
from her.errors import InputError
from her.rewards.task_reward import TaskReward
from her.user_code.patching import replaced


def refuse_remembered_goals(task: Task, reward: TaskReward) -> None:
    if not task.playable:
        return
    (episode,) = task.random_episodes(1, 1)
    achieved = reward.as_goals(episode.observations["achieved_goal"][1:])
    desired = reward.as_goals(episode.observations["desired_goal"][:1])

    def hit_and_miss() -> np.ndarray:
        return np.concatenate([reward.rewards_by_row(achieved, goal, episode.infos) for goal in (achieved, desired)])

    try:
        with warnings.catch_warnings(action="ignore"):
            before = hit_and_miss()
            task.random_episodes(1, 1)
            again = hit_and_miss()
            with _every_goal_met(task.env):
                task.random_episodes(1, 1)
            after = hit_and_miss()
    except Exception:  # the checks on real steps name such a fault
        return
    # A noisy reward also differs after an ordinary step.
    if np.array_equal(before, again) and not np.allclose(before, after):
        changed = np.abs(after - before).argmax()
        raise InputError(
            f"{task.name}'s compute_reward remembers which goals were reached: the same arguments earn "
            f"{before[changed]:g} before a success and {after[changed]:g} after it. Relabelled rewards would be wrong. "
            "Make it depend on its three arguments alone, as FrankaKitchen's does with --env-kwargs "
            "remove_task_when_completed=false, or learn without hindsight, as with --algo ddpg."
        )


@contextlib.contextmanager
def _every_goal_met(env: gym.Env) -> Iterator[None]:
    """Makes `step` compute its reward as if the achieved goal were the desired one."""
    with contextlib.ExitStack() as stack:
        for layer in (*layers(env), env.unwrapped):
            if method := getattr(layer, "compute_reward", None):
                stack.enter_context(replaced(layer, "compute_reward", functools.partial(_as_met, method)))
        yield


def _as_met(method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    call = inspect.signature(method).bind(*arguments, **named)
    achieved, _, *rest = call.args
    return method(achieved, achieved, *rest, **call.kwargs)
