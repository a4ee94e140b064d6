"""Checks a task's `compute_reward` against its `step`, at the start and on every collected episode.

A start-up check alone would miss what happens only on success or in a rare collision.
"""

import contextlib
import dataclasses
import itertools
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from her.engine.comm import Communicator
from her.envs import trials
from her.envs.batch import SUCCESS_KEYS
from her.envs.layers import own_wrappers
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.goals.point import GOAL_KEYS
from her.replay.rows import Columns, Ending, Packed
from her.rewards import infos as info_text
from her.rewards.goal_infos import GoalInfos
from her.rewards.memory import refuse_remembered_goals
from her.rewards.mismatch import Comparison, Mismatches
from her.rewards.task_reward import Info, TaskReward

_SECONDS_FOR_STARTS = 2.0
_EPISODES_FOR_SUSPECTS = 20
_NEAR_MISSES = np.geomspace(1e-6, 2, 100)  # as shares of the way to a real goal

_SLOW = (
    "note: {name}'s compute_reward fails or is wrong on a batch, so it is called row by row, which is slow. "
    "For speed, let it take arrays [n, goal] (use axis=-1) and an array of n infos."
)
_BLIND = (
    "warning: {name}'s compute_reward gave the same reward for every goal that was tried. "
    "Hindsight teaches nothing unless it compares its achieved_goal and desired_goal arguments."
)
_LATE = (
    "warning: {name}'s compute_reward reads {keys} from info only rarely, so earlier steps lack it and get a usual "
    "value. Read it in every call to have it stored from the start."
)
_EXTRA = (
    "note: {name}'s step adds to compute_reward something that does not seem to depend on the goal, such as a "
    "penalty or noise. Relabelled steps keep that part."
)
_NOISY = (
    "note: {name}'s step and compute_reward differ close to the threshold, as with noise on achieved_goal. "
    "Relabelled steps are scored on the achieved_goal that was observed."
)
_HOVERING = (
    "warning: {name}'s own reward works against success: reaching the goal ends the episode, and hovering just "
    "outside it keeps earning. The policy will learn to hover. Make the rewards negative until the goal is reached, "
    "pay a larger bonus for it, or let the episode go on."
)
_REPEATS = "note: a wrapper of {name} repeats actions, so training scores each whole step with compute_reward."


class Checked(NamedTuple):
    episode: Episode  # with the rewards to learn from
    extra_rewards: np.ndarray  # [T]: the part of each reward that does not depend on the goal


class RewardCheck:
    """Checks episodes against compute_reward, and records what they show in `reward_function.findings`."""

    def __init__(self, task: Task, trust_reward: bool = False) -> None:
        self.reward_function = TaskReward(task)
        self._task = task
        self._wrappers = own_wrappers(task.env)
        self._mismatches = Mismatches(self.reward_function.findings)
        # A wrapper that repeats actions sums the rewards of steps that replay never sees.
        self._repeats = trials.action_repeat(task) > 1
        self._trusting = trust_reward or self._repeats
        self._goal_infos = GoalInfos()
        self._example = ""
        self._goal_ignored = False
        self._told: set[str] = set()

    def check_at_start(self, saved: dict[str, Any] | None = None) -> None:
        """`saved` holds the findings of a run that is being resumed."""
        if not saved:
            refuse_remembered_goals(self._task, self.reward_function)
        episodes = self._task.random_episodes(3, min(self._task.horizon, 200))
        self.reward_function.usual_info = episodes[0].infos[-1]
        self._find_rare_reads(episodes[0])
        self.check(episodes)
        self._goal_ignored = not any(map(self._depends_on_goal, episodes))
        if self._goal_ignored and self.reward_function.reads_info:  # an info entry may matter only at the goal
            self.check(self._task.random_episodes(5 * _EPISODES_FOR_SUSPECTS, min(self._task.horizon, 100)))
        suspect = self._mismatches.seen
        episodes = self._task.random_episodes(_EPISODES_FOR_SUSPECTS * suspect, min(self._task.horizon, 100))
        if self._wrappers or suspect:
            # A fault may show only at the goal. Some episodes start there by chance, so many starts are tried.
            deadline = time.monotonic() + _SECONDS_FOR_STARTS
            starts = self._task.each_random_episode(200, horizon=1)
            in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, starts)
            # The number of starts depends on the clock, so they use a copy of the findings and cannot change the run.
            scratch = Mismatches(dict(self.reward_function.findings))
            for episode in itertools.chain(episodes, in_time):
                if not self._trusting:
                    scratch.extra_rewards(self._compare(episode, episode.infos)[2])
            if scratch.depend_on_goal():
                raise self._disagreement()
        if saved:
            self.reward_function.adopt([saved])

    def share(self, world: Communicator) -> None:
        """Merges all ranks' findings, and tells the user what is new."""
        self.reward_function.adopt(world.allgather(self.reward_function.findings))
        for note in self._notes():
            if note not in self._told:
                self._told.add(note)
                world.note(note)

    def _notes(self) -> list[str]:
        """All that the user should know so far."""
        found = self.reward_function.findings
        applying = {
            _SLOW: self.reward_function.batch_form is None,
            _BLIND: self._goal_ignored,
            _LATE: found["late_keys"],
            _EXTRA: max(found["extra_below"], found["extra_above"]) > 0,
            _NOISY: found["noisy"],
            _REPEATS: self._repeats,
            _HOVERING: found["hovering_pays"] and self.reward_function.success_ends,
        }
        return [note.format(name=self._task.name, keys=found["late_keys"]) for note, true in applying.items() if true]

    def check(self, episodes: Sequence[Episode], recorded: bool = False) -> list[Checked]:
        """`recorded` episodes come from elsewhere, and must be like the task's own."""
        reward_function = self.reward_function
        checked = []
        for episode in episodes:
            read: set[str] = set()
            infos: list[Info] = [info_text.WatchedInfo(info, read) for info in episode.infos]
            goals, perfect, steps = self._compare(episode, infos)
            rewards = steps.computed
            extra = np.zeros(len(episode))
            if not self._trusting:
                if recorded and self._mismatches.unusual(steps.difference).mean() > 0.5:
                    raise self._disagreement()
                rewards = episode.rewards
                extra = self._mismatches.extra_rewards(steps)
            checked.append(Checked(dataclasses.replace(episode, rewards=rewards), extra))
            self._refuse_reliance_on_flags(episode, self._achieved(episode)[-1:], goals[-1:], read)
            self._goal_infos.observe(episode, sorted(read, key=str))
            agreeing = _close(steps.computed, episode.rewards) | _close(steps.computed, perfect) | (extra != 0)
            self._check_endings(episode, goals, infos, perfect, rewards - extra, agreeing)
            reward_function.findings["info_keys"] = sorted(read.union(reward_function.findings["info_keys"]), key=str)
            self._check_batches(episode, goals, perfect, steps.computed)
        if key := self._goal_infos.tied_to_goal():
            raise InputError(
                f"{reward_function.name}'s compute_reward reads info[{key!r}], which changes only at the goal that was "
                "played, so relabelled rewards would be wrong. Compute the reward from achieved_goal and desired_goal. "
                "If success must be held, pay for each step at the goal, and let step end the episode."
            )
        if self._mismatches.depend_on_goal():
            raise self._disagreement()
        return checked

    def pack(self, episodes: Sequence[Episode], columns: Columns, world: Communicator) -> list[Packed]:
        """Checks a cycle's episodes, and readies them for replay with what all ranks have found."""
        with world.together():
            checked = self.check(episodes)
        self.share(world)
        with world.together():
            return [self.packed(one, columns) for one in checked]

    def packed(self, checked: Checked, columns: Columns) -> Packed:
        episode, extra = checked
        packed = columns.pack(
            episode, self._ending(episode, episode.rewards[-1] - extra[-1]), self._stored_infos(episode)
        )
        return packed._replace(extras={"extra_rewards": np.append(extra, 0)}) if extra.any() else packed

    def _ending(self, episode: Episode, last_reward: float) -> Ending:
        if not episode.terminated:
            return Ending.NONE
        reward_function = self.reward_function
        achieved = self._achieved(episode)[-1:]
        last_info = episode.infos[-1:]
        if not np.isnan(episode.success).all():
            at_goal = episode.success[-1] == 1
        elif reward_function.trusts_compute_terminated:
            goal = reward_function.as_goals(episode.observations["desired_goal"][-2:-1])
            at_goal = reward_function.terminated_by_row(achieved, goal, last_info)[0]
        else:
            at_goal = _close(reward_function.rewards_by_row(achieved, achieved, last_info), last_reward)[0]
        if len(episode) >= self._task.horizon and not (at_goal and reward_function.success_ends):
            return Ending.AT_TIME_LIMIT
        return Ending.WITH_SUCCESS if at_goal else Ending.FAILURE

    def _achieved(self, episode: Episode) -> np.ndarray:
        return self.reward_function.as_goals(episode.observations["achieved_goal"][1:])

    def _stored_infos(self, episode: Episode) -> list[str]:
        keys = self.reward_function.findings["info_keys"] + self.reward_function.findings["late_keys"]
        return [info_text.encode(info, keys) for info in episode.infos] if keys else []

    def _compare(self, episode: Episode, infos: list[Info]) -> tuple[np.ndarray, np.ndarray, Comparison]:
        """The goal that each step's reward was for, what a perfect hit would earn, and how the rewards compare."""
        reward_function = self.reward_function
        achieved = self._achieved(episode)
        desired = reward_function.as_goals(episode.observations["desired_goal"])
        goals = desired[:-1].copy()
        noisy = np.zeros(len(episode), bool)
        try:
            computed = reward_function.rewards_by_row(achieved, goals, infos)
        except Exception as error:
            raise InputError(
                f"{reward_function.name}'s compute_reward(achieved_goal, desired_goal, info) fails on one of its own "
                f"steps: {error!r}. It must return that step's reward.{self._hint()}"
            ) from error
        for t in np.flatnonzero(~_close(computed, episode.rewards)):
            # Three harmless causes are tried: the goal changed during the step, or rounding or sensor noise moved
            # the achieved goal across the threshold.
            offset = goals[t].astype(float) - achieved[t]
            others = np.array([desired[t + 1], *(goals[t] + share * offset for share in (1e-4, -1e-4, 0.5, -0.5))])
            others = reward_function.as_goals(others if goals.dtype.kind == "f" else others[:1])
            scores = reward_function.rewards_by_row(achieved[[t] * len(others)], others, [infos[t]] * len(others))
            agreeing = _close(scores, episode.rewards[t])
            if agreeing[:3].any():
                goals[t] = others[agreeing.argmax()]
                computed[t] = scores[agreeing.argmax()]
            elif agreeing.any() and _close(scores[3:], computed[t]).any():  # the reward jumps here
                noisy[t] = True
            else:
                self._example = (
                    f"at step {t + 1} of the episode with seed {episode.seed}, step gave {episode.rewards[t]:.6g} "
                    f"and compute_reward {computed[t]:.6g}"
                )
        perfect = reward_function.rewards_by_row(achieved, achieved, infos)
        difference = np.where(noisy | _close(computed, episode.rewards), 0, episode.rewards - computed)
        at_goal = (episode.success == 1) | _close(computed, perfect) | _close(episode.rewards, perfect)
        path, wanted = (episode.observations[key].reshape(len(episode) + 1, -1) * 1.0 for key in GOAL_KEYS[1:])
        before, after = (np.linalg.norm(rows - wanted[:-1], axis=1) for rows in (path[:-1], path[1:]))
        return goals, perfect, Comparison(computed, difference, noisy, at_goal, after, before - after)

    def _disagreement(self) -> InputError:
        return InputError(
            f"{self.reward_function.name}'s step and compute_reward disagree in a way that depends on the goal: "
            f"{self._example}. Relabelled rewards would be wrong. compute_reward must give step's reward from its "
            f"three arguments alone; pass anything else through info.{self._hint()} "
            "To learn from compute_reward alone, add --trust-reward."
        )

    def _hint(self) -> str:
        wrappers = " or ".join(f"the wrapper {name}" for name in self._wrappers)
        return f" If {wrappers} changes goals or rewards, give it a matching compute_reward." if wrappers else ""

    def _find_rare_reads(self, episode: Episode) -> None:
        """Notes which info entries compute_reward reads. Hindsight goals lie at any distance, so many are tried."""
        found = self.reward_function.findings
        achieved = self._achieved(episode)[-1:]
        offset = self.reward_function.as_goals(episode.observations["desired_goal"][-1:]).astype(float) - achieved
        goals = self.reward_function.as_goals(np.concatenate([achieved + share * offset for share in _NEAR_MISSES]))
        read = set(found["info_keys"])
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # `check` reports a fault
            infos: list[Info] = [info_text.WatchedInfo(episode.infos[-1], read)] * len(goals)
            self.reward_function.rewards_by_row(achieved.repeat(len(goals), 0), goals, infos)
        found["info_keys"] = sorted(read, key=str)

    def _depends_on_goal(self, episode: Episode) -> bool:
        achieved = self._achieved(episode)
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            goals = (self.reward_function.as_goals(achieved + shift) for shift in (0.0, 1e3, -1e3))
            scores = (self.reward_function.rewards_by_row(achieved, goal, episode.infos) for goal in goals)
            return not all(_close(score, episode.rewards).all() for score in scores)
        return True

    def _refuse_reliance_on_flags(
        self, episode: Episode, achieved: np.ndarray, goal: np.ndarray, read: set[str]
    ) -> None:
        info = episode.infos[-1]
        for key in read.intersection(SUCCESS_KEYS):
            with_flag, without = (
                self.reward_function.rewards_by_row(achieved, goal, [info | {key: v}]) for v in (True, False)
            )
            if with_flag != without:
                raise InputError(
                    f"{self.reward_function.name}'s compute_reward reads info[{key!r}], which holds only for the goal "
                    "that was played. Compute success from achieved_goal and desired_goal instead."
                )

    def _check_batches(self, episode: Episode, goals: np.ndarray, perfect: np.ndarray, computed: np.ndarray) -> None:
        reward_function = self.reward_function
        achieved = self._achieved(episode)
        if reward_function.batch_form is None:
            return
        infos = [info_text.decode(text) for text in self._stored_infos(episode)] or [{}] * len(achieved)
        # The real goals, goals that are met exactly, and goals from elsewhere in the episode.
        wanted = np.concatenate([goals, achieved, achieved[::-1]])
        elsewhere = reward_function.rewards_by_row(achieved, achieved[::-1], episode.infos)
        expected = np.concatenate([computed, perfect, elsewhere])
        while form := reward_function.batch_form:
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                if _close(
                    reward_function.rewards_in_batch(form, np.concatenate([achieved] * 3), wanted, infos * 3), expected
                ).all():
                    return
            reward_function.findings["wrong_batch_forms"] = [*reward_function.findings["wrong_batch_forms"], form]

    def _check_endings(
        self,
        episode: Episode,
        goals: np.ndarray,
        infos: list[Info],
        perfect: np.ndarray,
        rewards: np.ndarray,
        agreeing: np.ndarray,
    ) -> None:
        """Learns when episodes end. `rewards` exclude `extra_rewards`, and `agreeing` marks the reliable steps."""
        found = self.reward_function.findings
        achieved = self._achieved(episode)
        # Without a flag, a step is at its goal if it earns what a perfect hit would.
        at_goal = _close(rewards, perfect) if np.isnan(episode.success).all() else episode.success == 1
        terminated = episode.ends
        found["success_continues"] = max([found["success_continues"], *_runs(at_goal & ~terminated)])
        found["success_gap"] = float(np.max((perfect - rewards)[at_goal & agreeing], initial=found["success_gap"]))
        if at_goal[-1] and episode.terminated and len(episode) < self._task.horizon:
            found["success_ends"] = True
            met = at_goal | (perfect - rewards <= found["success_gap"] + 1e-6)
            found["hold"] = max(found["hold"], _runs(met)[-1])
            # Hovering is judged over ten steps at most, which any usual discount still counts nearly in full.
            steps_left = min(self._task.horizon - len(episode), 10)
            found["hovering_pays"] |= bool(len(episode) > 1 and steps_left * rewards[-2] > max(rewards[-1], 0))
        if found["method_wrong"]:
            return
        try:
            real, hit = (
                self.reward_function.terminated_by_row(achieved, wanted, infos) for wanted in (goals, achieved)
            )
        except Exception:  # GoalEnv's own raises NotImplementedError; the rewards then decide
            found["method_wrong"] = True
            return
        found["method_ends"] |= bool((real != hit).any())
        found["method_wrong"] = bool((real & ~terminated).any() or (at_goal & terminated & ~real).any())


def _runs(flags: np.ndarray) -> list[int]:
    """The length of each stretch of true flags."""
    return [len(list(run)) for flag, run in itertools.groupby(flags.tolist()) if flag]


def _close(first: Any, second: Any) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-4, atol=1e-5 * min(np.abs(second).max(), 1), equal_nan=True)
