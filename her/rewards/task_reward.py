"""Relabels with a task's own `compute_reward`, in the way that checks of its episodes have shown to be right."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from her.engine.task_calls import calling_task
from her.envs.batch import reset
from her.envs.task import Task
from her.errors import HerError, InputError
from her.policies.entries import plain_array, unflattened
from her.rewards import infos as info_text

Info = dict[str, Any]
_LONGEST_HOLD = 50  # steps; each costs a call of compute_reward, and a later ending hardly changes a value

# The ways in which batched compute_reward methods take their infos.
_BATCH_FORMS: dict[str, Callable[[list[Info]], Any]] = {
    "array of dicts": lambda infos: np.array(infos, object),
    "dict of arrays": lambda infos: {key: np.array([info[key] for info in infos]) for key in infos[0]},
    "one dict": lambda infos: {},
}


class TaskReward:
    def __init__(self, task: Task) -> None:
        env = task.env
        name = task.name
        self.name = name
        self.usual_info: Info = {}  # default values for the entries that were not stored
        self._space: gym.Space = env.observation_space["desired_goal"]
        self._entries = task.observation_spec.sources.get("desired_goal")
        if not env.has_wrapper_attr("compute_reward"):
            raise InputError(
                f"{name} has no compute_reward. Hindsight scores each step against other goals with "
                "compute_reward(achieved_goal, desired_goal, info): add that method."
            )
        with calling_task():
            goal = reset(env, 0)["desired_goal"]  # compute_reward may use what reset sets up
        self._like = goal if isinstance(goal, Tensor) else None  # a task that gives tensors takes tensors
        self._compute_reward = env.get_wrapper_attr("compute_reward")
        has_method = env.has_wrapper_attr("compute_terminated")
        self._compute_terminated = env.get_wrapper_attr("compute_terminated") if has_method else None
        # What checks have shown. Entries only grow, so ranks can merge them in any order.
        self.findings: dict[str, Any] = {
            "info_keys": [],  # that the reward reads
            "late_keys": [],  # that it first read in relabelling
            "wrong_batch_forms": [],
            "success_ends": False,  # an episode terminated at its goal
            "success_continues": 0,  # the longest stay at the goal that did not end the episode
            "hold": 1,  # the longest stay at the goal that was needed to end an episode
            "hovering_pays": False,  # staying just outside the goal earns more than ending the episode there
            "method_ends": False,  # compute_terminated depends on the goal
            "method_wrong": not has_method,  # ... but disagrees with step
            "success_gap": -np.inf,  # the most that a success scored below a perfect hit
            "extra_below": -np.inf,  # the most that step's reward lay below compute_reward's, away from the goal
            "extra_above": -np.inf,
            "extra_checked": False,  # those differences proved not to depend on the goal
            "noisy": False,  # step and compute_reward differed near the threshold
        }

    @property
    def reads_info(self) -> bool:
        return bool(self.findings["info_keys"] or self.findings["late_keys"])

    @property
    def hold(self) -> int:
        return 1 if self.trusts_compute_terminated else self.findings["hold"]

    @property
    def success_ends(self) -> bool:
        found = self.findings
        return found["success_ends"] and found["success_continues"] < found["hold"] <= _LONGEST_HOLD

    @property
    def batch_form(self) -> str | None:
        """None once every form has proved wrong."""
        return next((form for form in _BATCH_FORMS if form not in self.findings["wrong_batch_forms"]), None)

    @property
    def trusts_compute_terminated(self) -> bool:
        return self.findings["method_ends"] and not self.findings["method_wrong"]

    def __call__(self, achieved: Tensor, goal: Tensor, infos: list[str]) -> tuple[Tensor, Tensor | None]:
        reached = self.as_goals(achieved.numpy())
        wanted = self.as_goals(goal.numpy())
        decoded = [info_text.decode(text) for text in infos] or [{}] * len(reached)
        rewards = self._rewards(reached, wanted, decoded)
        ends = None
        if not np.isfinite(rewards).all():
            row = np.argmin(np.isfinite(rewards))
            raise HerError(
                f"{self.name}'s compute_reward returned NaN or infinity for achieved goal {reached[row]} and "
                f"goal {wanted[row]}. Hindsight also asks about goals that are met exactly: mend it for those."
            )
        if self.trusts_compute_terminated:
            ends = self.terminated_by_row(reached, wanted, decoded)
        elif self.success_ends:
            # The difference cancels what does not depend on the goal, such as a collision cost.
            ends = self._rewards(reached, reached, decoded) - rewards <= self.findings["success_gap"] + 1e-6
        return torch.from_numpy(rewards), None if ends is None else torch.from_numpy(ends)

    def adopt(self, findings: Sequence[dict[str, Any]]) -> None:
        """Merges other findings into these."""
        for name, own in self.findings.items():
            values = [own, *(found.get(name, own) for found in findings)]
            self.findings[name] = sorted(set().union(*values), key=str) if isinstance(own, list) else max(values)

    def as_goals(self, rows: np.ndarray) -> np.ndarray:
        """[n, ...]: as the task's arrays, or flat if its goals are nested or categorical."""
        if self._entries:
            return rows.astype(np.float64)
        return rows.astype(self._space.dtype).reshape(-1, *(self._space.shape or ()))

    def rewards_by_row(self, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
        return self._by_row(self._compute_reward, achieved, goals, infos)

    def terminated_by_row(self, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
        """Never batched: gymnasium-robotics' tasks return one scalar for a whole batch."""
        return self._by_row(self._compute_terminated, achieved, goals, infos) != 0

    def rewards_in_batch(self, form: str, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
        with calling_task():
            rewards = self._compute_reward(self._for_task(achieved), self._for_task(goals), _BATCH_FORMS[form](infos))
        return plain_array(rewards, np.float64).reshape(len(achieved))

    def _rewards(self, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
        if form := self.batch_form:
            with contextlib.suppress(Exception):  # rows are the reference: a real fault shows there
                return self.rewards_in_batch(form, achieved, goals, infos)
        # Some rewards read an entry only in rare cases. From then on it is stored; older steps get a usual value.
        read = set(self.findings["info_keys"])
        usual = {key: value for key, value in self.usual_info.items() if key not in read}
        rewards = self.rewards_by_row(achieved, goals, [info_text.WatchedInfo(usual | info, read) for info in infos])
        late = read - set(self.findings["info_keys"])
        self.findings["late_keys"] = sorted(late.union(self.findings["late_keys"]), key=str)
        return rewards

    def _by_row(self, method: Any, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
        rows = zip(map(self._for_task, achieved), map(self._for_task, goals), infos, strict=True)
        with calling_task():
            return np.array([plain_array(method(*row), np.float64).item() for row in rows])

    def _for_task(self, goals: np.ndarray) -> Any:
        """A copy, in the form that the task's own goals have."""
        own = unflattened(self._entries, goals) if self._entries else goals.copy()
        return own if self._like is None else self._like.new_tensor(own)
