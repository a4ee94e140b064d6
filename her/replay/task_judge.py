"""Relabels with a task's own `compute_reward`, and audits it against `step` on every collected episode.

A start-up check alone would miss what happens only on success or in a rare collision.
"""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from her.envs.batch import SUCCESS_KEYS
from her.envs.rollout import Episode
from her.errors import HerError, InputError
from her.replay import infos as info_text
from her.replay.store import Ending

Info = dict[str, Any]

# The ways that batched compute_reward methods take their infos.
_BATCH_FORMS: dict[str, Callable[[list[Info]], Any]] = {
    "array of dicts": lambda infos: np.array(infos, object),
    "dict of arrays": lambda infos: {key: np.array([info[key] for info in infos]) for key in infos[0]},
    "one dict": lambda infos: {},
}


class TaskJudge:
    def __init__(self, env: gym.Env, name: str) -> None:
        self._env, self._name = env, name
        self._space: Any = env.observation_space["desired_goal"]  # type: ignore[index]
        if not env.has_wrapper_attr("compute_reward"):
            raise InputError(
                f"{name} has no compute_reward. Hindsight scores each step against other goals with "
                "compute_reward(achieved_goal, desired_goal, info): add that method."
            )
        self._compute_reward = env.get_wrapper_attr("compute_reward")
        has_method = env.has_wrapper_attr("compute_terminated")
        self._compute_terminated = env.get_wrapper_attr("compute_terminated") if has_method else None
        # What audits have shown. Entries only grow, so ranks can merge them in any order.
        self.findings: dict[str, Any] = {
            "info_keys": [],
            "wrong_batch_forms": [],
            "success_ends": False,  # an episode terminated at its goal
            "success_continues": False,  # an episode went on from its goal
            "method_ends": False,  # compute_terminated depends on the goal
            "method_wrong": not has_method,  # ... but disagrees with step
            "success_gap": -np.inf,  # the most that a success scored below a perfect hit
        }
        self._told_row_by_row = False

    @property
    def reads_info(self) -> bool:
        return bool(self.findings["info_keys"])

    def __call__(self, achieved: Tensor, goal: Tensor, infos: list[str]) -> tuple[Tensor, Tensor | None]:
        reached, wanted = self._as_goals(achieved.numpy()), self._as_goals(goal.numpy())
        decoded = [info_text.decode(text) for text in infos] or [{}] * len(reached)
        rewards = self._rewards(reached, wanted, decoded)
        if not np.isfinite(rewards).all():
            row = np.argmin(np.isfinite(rewards))
            raise HerError(
                f"{self._name}'s compute_reward returned NaN or infinity for achieved goal {reached[row]} and "
                f"goal {wanted[row]}. Hindsight also asks about goals that are met exactly: mend it for those."
            )
        found, ends = self.findings, None
        if found["method_ends"] and not found["method_wrong"]:
            ends = _by_row(self._compute_terminated, reached, wanted, decoded) != 0
        elif found["success_ends"] and not found["success_continues"]:
            # The difference cancels what does not depend on the goal, such as a collision cost.
            ends = self._rewards(reached, reached, decoded) - rewards <= found["success_gap"] + 1e-6
        return torch.from_numpy(rewards), None if ends is None else torch.from_numpy(ends)

    def audit(self, episodes: Sequence[Episode]) -> None:
        """Refuses a task whose compute_reward contradicts its step, and adds to `findings`."""
        read = set(self.findings["info_keys"])
        for episode in episodes:
            infos: list[Info] = [info_text.WatchedInfo(info, read) for info in episode.infos]
            achieved = self._as_goals(episode.observations["achieved_goal"][1:])
            goals = self._goals_scored(episode, achieved, infos)
            perfect = _by_row(self._compute_reward, achieved, achieved, infos)
            if flags := read.intersection(SUCCESS_KEYS) - self._flags_read_harmlessly(episode, achieved, goals):
                raise InputError(
                    f"{self._name}'s compute_reward reads info[{flags.pop()!r}], which holds only for the goal "
                    "that was played. Compute success from achieved_goal and desired_goal instead."
                )
            self._audit_endings(episode, achieved, goals, infos, perfect)
            self.findings["info_keys"] = sorted(read, key=str)
            self._audit_batches(episode, achieved, goals, perfect)

    def adopt(self, findings: Sequence[dict[str, Any]]) -> list[str]:
        """Merges all ranks' findings, and returns notes for the user on what is new."""
        for name, own in self.findings.items():
            values = [own, *(found[name] for found in findings)]
            self.findings[name] = sorted(set().union(*values), key=str) if isinstance(own, list) else max(values)
        if self._batch_form() or self._told_row_by_row:
            return []
        self._told_row_by_row = True
        return [
            f"note: {self._name}'s compute_reward fails or is wrong on a batch, so it is called row by row, "
            "which is slow. For speed, let it take arrays [n, goal] (use axis=-1) and an array of n infos."
        ]

    def describe(self, episode: Episode) -> tuple[Ending, list[str]]:
        """How the episode ended, and the infos to store with it."""
        keys = self.findings["info_keys"]
        infos = [info_text.encode(info, keys) for info in episode.infos] if keys else []
        if not episode.terminated:
            return Ending.NONE, infos
        return Ending.WITH_SUCCESS if self._ended_at_goal(episode) else Ending.FAILURE, infos

    def _as_goals(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(self._space.dtype).reshape(-1, *self._space.shape)

    def _batch_form(self) -> str | None:
        return next((form for form in _BATCH_FORMS if form not in self.findings["wrong_batch_forms"]), None)

    def _batched(self, form: str, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
        rewards = self._compute_reward(achieved.copy(), goals.copy(), _BATCH_FORMS[form](infos))
        return np.array(rewards, np.float64).reshape(len(achieved))

    def _rewards(self, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
        if form := self._batch_form():
            with contextlib.suppress(Exception):  # rows are the reference: a real fault shows there
                return self._batched(form, achieved, goals, infos)
        return _by_row(self._compute_reward, achieved, goals, infos)

    def _goals_scored(self, episode: Episode, achieved: np.ndarray, infos: list[Info]) -> np.ndarray:
        """The goal that each step's reward was for. If it changed in that step, either may be."""
        desired = self._as_goals(episode.observations["desired_goal"])
        goals = desired[:-1].copy()
        try:
            rewards = _by_row(self._compute_reward, achieved, goals, infos)
        except Exception as error:
            raise InputError(
                f"{self._name}'s compute_reward(achieved_goal, desired_goal, info) fails on one of its own "
                f"steps: {error!r}. It must return that step's reward.{self._wrapper_hint()}"
            ) from error
        for t in np.flatnonzero(~_close(rewards, episode.rewards)):
            # A goal at the threshold can land on either side of it once rounded.
            nudge = 1e-5 * (goals[t].astype(float) - achieved[t])
            others = np.array([desired[t + 1], goals[t] + nudge, goals[t] - nudge])
            others = self._as_goals(others if self._space.dtype.kind == "f" else others[:1])
            scores = _by_row(self._compute_reward, achieved[[t] * len(others)], others, [infos[t]] * len(others))
            if not (agreeing := _close(scores, episode.rewards[t])).any():
                raise InputError(
                    f"{self._name}'s step and compute_reward disagree: at step {t + 1} of the episode with seed "
                    f"{episode.seed}, step gave {episode.rewards[t]:.6g} and compute_reward {rewards[t]:.6g}. "
                    "Relabelled rewards would be wrong. compute_reward must give step's reward from its three "
                    f"arguments alone; pass anything else through info.{self._wrapper_hint()}"
                )
            goals[t] = others[agreeing.argmax()]
        return goals

    def _wrapper_hint(self) -> str:
        names, env = [], self._env
        while isinstance(env, gym.Wrapper):
            names.append(type(env).__name__)
            env = env.env
        names = [name for name in names if name not in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")]
        if not names:
            return ""
        return f" If the wrapper {' or '.join(names)} changes goals or rewards, give it a matching compute_reward."

    def _flags_read_harmlessly(self, episode: Episode, achieved: np.ndarray, goals: np.ndarray) -> set[str]:
        """The success flags whose value makes no difference to the last step's reward."""
        info, harmless = episode.infos[-1], set(SUCCESS_KEYS)
        for key in harmless.intersection(info):
            both = _by_row(
                self._compute_reward, achieved[[-1, -1]], goals[[-1, -1]], [info, info | {key: not info[key]}]
            )
            if both[0] != both[1]:
                harmless.remove(key)
        return harmless

    def _audit_batches(self, episode: Episode, achieved: np.ndarray, goals: np.ndarray, perfect: np.ndarray) -> None:
        infos = [info_text.decode(text) for text in self.describe(episode)[1]] or [{}] * len(achieved)
        # The real goals, goals that are met exactly, and goals from elsewhere in the episode.
        wanted = np.concatenate([goals, achieved, achieved[::-1]])
        elsewhere = _by_row(self._compute_reward, achieved, achieved[::-1], infos)
        expected = np.concatenate([episode.rewards, perfect, elsewhere])
        while form := self._batch_form():
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                rewards = self._batched(form, np.concatenate([achieved] * 3), wanted, infos * 3)
                if _close(rewards, expected).all():
                    return
            self.findings["wrong_batch_forms"] = [*self.findings["wrong_batch_forms"], form]

    def _at_goal(self, episode: Episode, perfect: np.ndarray) -> np.ndarray:
        """The task's flag, or without one, whether the reward is that of a perfect hit."""
        if np.isnan(episode.success).all():
            return _close(episode.rewards, perfect)
        return episode.success == 1

    def _ended_at_goal(self, episode: Episode) -> bool:
        if not np.isnan(episode.success).all():
            return bool(episode.success[-1] == 1)
        achieved = self._as_goals(episode.observations["achieved_goal"][-1:])
        goal, infos = self._as_goals(episode.observations["desired_goal"][-2:-1]), episode.infos[-1:]
        if self.findings["method_ends"] and not self.findings["method_wrong"]:
            return bool(_by_row(self._compute_terminated, achieved, goal, infos)[0])
        return bool(_close(_by_row(self._compute_reward, achieved, achieved, infos), episode.rewards[-1])[0])

    def _audit_endings(
        self,
        episode: Episode,
        achieved: np.ndarray,
        goals: np.ndarray,
        infos: list[Info],
        perfect: np.ndarray,
    ) -> None:
        found, at_goal = self.findings, self._at_goal(episode, perfect)
        terminated = np.arange(len(episode)) == len(episode) - 1 if episode.terminated else np.zeros(len(episode), bool)
        found["success_ends"] |= bool((at_goal & terminated).any())
        found["success_continues"] |= bool((at_goal & ~terminated).any())
        found["success_gap"] = float(np.max((perfect - episode.rewards)[at_goal], initial=found["success_gap"]))
        if found["method_wrong"]:
            return
        try:
            real, hit = (_by_row(self._compute_terminated, achieved, g, infos) != 0 for g in (goals, achieved))
        except Exception:  # GoalEnv's own raises NotImplementedError; the rewards then decide
            found["method_wrong"] = True
            return
        found["method_ends"] |= bool((real != hit).any())
        found["method_wrong"] = bool((real & ~terminated).any() or (at_goal & terminated & ~real).any())


def _by_row(method: Any, achieved: np.ndarray, goals: np.ndarray, infos: list[Info]) -> np.ndarray:
    rows = zip(achieved.copy(), goals.copy(), infos, strict=True)
    return np.array([method(*row) for row in rows], np.float64).reshape(len(achieved))


def _close(first: Any, second: Any) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True)
