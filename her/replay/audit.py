"""Checks a task's `compute_reward` against its `step`, at the start and on every collected episode.

A start-up check alone would miss what happens only on success or in a rare collision.
"""

import contextlib
import time
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from her.engine.comm import Communicator
from her.envs.batch import SUCCESS_KEYS
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.replay import infos as info_text
from her.replay.store import Ending
from her.replay.task_judge import Info, TaskJudge

_SECONDS_FOR_STARTS = 2.0


class Auditor:
    """Adds what it learns to its judge's findings."""

    def __init__(self, task: Task) -> None:
        self.judge = TaskJudge(task.env, task.name)
        self._task = task
        self._wrappers = _own_wrappers(task.env)
        self._goal_ignored = False
        self._told: set[str] = set()

    def check_at_start(self) -> None:
        episodes = self._task.random_episodes(3, min(self._task.horizon, 200))
        self.audit(episodes)
        self._goal_ignored = not any(map(self._depends_on_goal, episodes))
        if self._wrappers:
            # A wrapper may show only at the goal, where a few episodes happen to start.
            deadline = time.monotonic() + _SECONDS_FOR_STARTS
            for episode in self._task.each_random_episode(200, horizon=1):
                self._goals_scored(episode, episode.infos)
                if time.monotonic() > deadline:
                    break

    def share(self, world: Communicator) -> None:
        """Merges all ranks' findings, and tells the user what is new."""
        self.judge.adopt(world.allgather(self.judge.findings))
        for note in self._notes():
            if note not in self._told:
                self._told.add(note)
                world.note(note)

    def _notes(self) -> list[str]:
        """All that the user should know so far."""
        slow = (
            f"note: {self._task.name}'s compute_reward fails or is wrong on a batch, so it is called row by row, "
            "which is slow. For speed, let it take arrays [n, goal] (use axis=-1) and an array of n infos."
        )
        blind = (
            f"warning: {self._task.name}'s compute_reward gave the same reward for every goal that was tried. "
            "Hindsight teaches nothing unless it compares its achieved_goal and desired_goal arguments."
        )
        return [slow] * (self.judge.batch_form is None) + [blind] * self._goal_ignored

    def audit(self, episodes: Sequence[Episode]) -> None:
        judge = self.judge
        read = set(judge.findings["info_keys"])
        for episode in episodes:
            infos: list[Info] = [info_text.WatchedInfo(info, read) for info in episode.infos]
            achieved, goals = self._achieved(episode), self._goals_scored(episode, infos)
            perfect = judge.rewards_by_row(achieved, achieved, infos)
            self._refuse_reliance_on_flags(episode, achieved[-1:], goals[-1:], read)
            self._audit_endings(episode, goals, infos, perfect)
            judge.findings["info_keys"] = sorted(read, key=str)
            self._audit_batches(episode, goals, perfect)

    def describe(self, episode: Episode) -> tuple[Ending, list[str]]:
        """How the episode ended, and the infos to store with it."""
        judge, infos = self.judge, self._stored_infos(episode)
        if not episode.terminated:
            return Ending.NONE, infos
        achieved, last_info = self._achieved(episode)[-1:], episode.infos[-1:]
        if not np.isnan(episode.success).all():
            at_goal = episode.success[-1] == 1
        elif judge.trusts_compute_terminated:
            goal = judge.as_goals(episode.observations["desired_goal"][-2:-1])
            at_goal = judge.terminated_by_row(achieved, goal, last_info)[0]
        else:
            at_goal = _close(judge.rewards_by_row(achieved, achieved, last_info), episode.rewards[-1])[0]
        return Ending.WITH_SUCCESS if at_goal else Ending.FAILURE, infos

    def _achieved(self, episode: Episode) -> np.ndarray:
        return self.judge.as_goals(episode.observations["achieved_goal"][1:])

    def _stored_infos(self, episode: Episode) -> list[str]:
        keys = self.judge.findings["info_keys"]
        return [info_text.encode(info, keys) for info in episode.infos] if keys else []

    def _goals_scored(self, episode: Episode, infos: list[Info]) -> np.ndarray:
        """The goal that each step's reward was for. Where it changed in the step, either may be."""
        judge, achieved = self.judge, self._achieved(episode)
        desired = judge.as_goals(episode.observations["desired_goal"])
        goals, hint = desired[:-1].copy(), ""
        if self._wrappers:
            hint = f" If {' or '.join(self._wrappers)} changes goals or rewards, give it a matching compute_reward."
        try:
            rewards = judge.rewards_by_row(achieved, goals, infos)
        except Exception as error:
            raise InputError(
                f"{judge.name}'s compute_reward(achieved_goal, desired_goal, info) fails on one of its own "
                f"steps: {error!r}. It must return that step's reward.{hint}"
            ) from error
        for t in np.flatnonzero(~_close(rewards, episode.rewards)):
            # A goal at the threshold can land on either side of it once rounded.
            nudge = 1e-4 * (goals[t].astype(float) - achieved[t])
            others = np.array([desired[t + 1], goals[t] + nudge, goals[t] - nudge])
            others = judge.as_goals(others if goals.dtype.kind == "f" else others[:1])
            scores = judge.rewards_by_row(achieved[[t] * len(others)], others, [infos[t]] * len(others))
            if not (agreeing := _close(scores, episode.rewards[t])).any():
                raise InputError(
                    f"{judge.name}'s step and compute_reward disagree: at step {t + 1} of the episode with seed "
                    f"{episode.seed}, step gave {episode.rewards[t]:.6g} and compute_reward {rewards[t]:.6g}. "
                    "Relabelled rewards would be wrong. compute_reward must give step's reward from its three "
                    f"arguments alone; pass anything else through info.{hint}"
                )
            goals[t] = others[agreeing.argmax()]
        return goals

    def _depends_on_goal(self, episode: Episode) -> bool:
        achieved = self._achieved(episode)
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            goals = (self.judge.as_goals(achieved + shift) for shift in (0.0, 1e3, -1e3))
            scores = (self.judge.rewards_by_row(achieved, goal, episode.infos) for goal in goals)
            return not all(_close(score, episode.rewards).all() for score in scores)
        return True

    def _refuse_reliance_on_flags(
        self, episode: Episode, achieved: np.ndarray, goal: np.ndarray, read: set[str]
    ) -> None:
        info = episode.infos[-1]
        for key in read.intersection(SUCCESS_KEYS):
            with_flag, without = (self.judge.rewards_by_row(achieved, goal, [info | {key: v}]) for v in (True, False))
            if with_flag != without:
                raise InputError(
                    f"{self.judge.name}'s compute_reward reads info[{key!r}], which holds only for the goal "
                    "that was played. Compute success from achieved_goal and desired_goal instead."
                )

    def _audit_batches(self, episode: Episode, goals: np.ndarray, perfect: np.ndarray) -> None:
        judge, achieved = self.judge, self._achieved(episode)
        if judge.batch_form is None:
            return
        infos = [info_text.decode(text) for text in self._stored_infos(episode)] or [{}] * len(achieved)
        # The real goals, goals that are met exactly, and goals from elsewhere in the episode.
        wanted = np.concatenate([goals, achieved, achieved[::-1]])
        elsewhere = judge.rewards_by_row(achieved, achieved[::-1], episode.infos)
        expected = np.concatenate([episode.rewards, perfect, elsewhere])
        while form := judge.batch_form:
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                if _close(
                    judge.rewards_in_batch(form, np.concatenate([achieved] * 3), wanted, infos * 3), expected
                ).all():
                    return
            judge.findings["wrong_batch_forms"] = [*judge.findings["wrong_batch_forms"], form]

    def _audit_endings(self, episode: Episode, goals: np.ndarray, infos: list[Info], perfect: np.ndarray) -> None:
        found, achieved = self.judge.findings, self._achieved(episode)
        # Without a flag, a step is at its goal if it earns what a perfect hit would.
        at_goal = _close(episode.rewards, perfect) if np.isnan(episode.success).all() else episode.success == 1
        terminated = episode.ends
        found["success_ends"] |= bool((at_goal & terminated).any())
        found["success_continues"] |= bool((at_goal & ~terminated).any())
        found["success_gap"] = float(np.max((perfect - episode.rewards)[at_goal], initial=found["success_gap"]))
        if found["method_wrong"]:
            return
        try:
            real, hit = (self.judge.terminated_by_row(achieved, wanted, infos) for wanted in (goals, achieved))
        except Exception:  # GoalEnv's own raises NotImplementedError; the rewards then decide
            found["method_wrong"] = True
            return
        found["method_ends"] |= bool((real != hit).any())
        found["method_wrong"] = bool((real & ~terminated).any() or (at_goal & terminated & ~real).any())


def _own_wrappers(env: gym.Env) -> list[str]:
    names = []
    while isinstance(env, gym.Wrapper):
        names.append(type(env).__name__)
        env = env.env
    return [f"the wrapper {name}" for name in names if name not in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")]


def _close(first: Any, second: Any) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True)
