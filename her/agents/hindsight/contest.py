"""Decides by trying: a rival with other settings learns from the same episodes, and the run keeps the better one.

They are compared in matches, in which both head for the real goal of one training episode. Evaluation plays no part.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from her.agents.hindsight import needs
from her.agents.hindsight.agent import HindsightAgent
from her.calibrate.motion import flat
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.policies.goal_policy import GoalPolicy
from her.replay.rows import Packed
from her.settings.fields import parse_all, specs

_PREFIX = "rival."
_SHARED = (
    "past_actions",
    "past_readings",
    "episodes_per_cycle",
    "replay_size",
    "trust_reward",
    "aid",
    "sampler",
    "explorer",
    "demos",
    "init_from",
)
_SOLVED = 0.95  # with this success rate, the leader leaves the other nothing to win
_LONGEST_REST = 8  # cycles between matches, while the rival shows no promise
_PROMISING = 0.4  # with this success rate, the rival is given one match after another
_MEMORY = 12  # matches, since both learners still improve
# Leads, in standard errors.
_AHEAD = 1.0  # with this, the rival becomes the leader, and it stays so until it falls behind
_DECIDED = 2.2  # with this, the loser stops learning


def rival_settings(settings: Any, task: Task) -> Any:
    kind: Any = type(settings)
    values = parse_all(settings.rival, specs(kind))
    other = dataclasses.replace(settings, **values | {"rival": {}}).for_task(task)
    reasons = {name: need.reason for name, need in needs.lacking(other, task, vars(other)).items()}
    reasons |= {
        name: "the two share their episodes" for name in _SHARED if getattr(other, name) != getattr(settings, name)
    }
    for name, reason in reasons.items():
        raise InputError(
            f"The rival cannot have {name} = {getattr(other, name)}, since {reason}. Leave it out of rival."
        )
    return other


class Contest(HindsightAgent):
    SAVED = ("wins", "leader", "decided", "reached", "rates", "next_match")
    PUBLISHED = (*HindsightAgent.PUBLISHED, "rival_policy")
    rival_policy: GoalPolicy  # the one that it explores with

    def __init__(self, make_rival: Callable[..., HindsightAgent], *arguments: Any) -> None:
        super().__init__(*arguments)
        saved = {key.removeprefix(_PREFIX): value for key, value in self.saved.items() if key.startswith(_PREFIX)}
        self.rival = make_rival(self.task, self.context, (self.saved | saved) if saved else None, self.reward_check)
        self.tensors = self.tensors | {_PREFIX + name: tensor for name, tensor in self.rival.tensors.items()}
        self.wins = [0.0, 0.0]  # recent matches in which only this learner reached the goal, and only the rival
        self.leader = 0  # 1 is the rival
        self.decided = False
        self.rates = [_PROMISING / 2] * 2  # of their successes in the last few matches
        self.next_match = 0  # a cycle
        self.reached: dict[str, bool] = {}  # by seed: how this learner did in the match that is being played

    @property
    def lead(self) -> float:
        """The rival's, in standard errors."""
        return (self.wins[1] - self.wins[0]) / math.sqrt(sum(self.wins) + 1)

    @property
    def turn(self) -> int | None:
        """Who plays a match in this cycle, if either does."""
        return self.cycles - self.next_match if self.cycles >= self.next_match and not self.decided else None

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        rival, turn = self._in_step(), self.turn
        rival.exploring_policy = self.rival_policy
        player = rival if turn or (self.leader and self.decided) else self
        # One rule ends the episodes of both, or a fallen rival would spend most of the run's steps lying there.
        episodes = player.play(self.cycles - (turn or 0), rng, None if turn is None else self.parts.aids)
        factor = player.settings.action_range / self.settings.action_range
        return [dataclasses.replace(episode, actions=episode.actions * factor) for episode in episodes]

    def pack(self, episodes: list[Episode]) -> list[Packed]:
        if self.turn is not None:
            shares = self.world.allgather({str(episode.seed): self._reached(episode) for episode in episodes})
            self._score({seed: reached for share in shares for seed, reached in share.items()})
        self.report(rival_lead=self.lead, rival_leads=self.leader)
        if self._learns(1):
            self._in_step().observe(episodes)
            self.rival.reports.clear()
        return super().pack(episodes)

    def store(self, packed: list[Packed]) -> None:
        super().store(packed)  # checkpoints hold this replay for both
        if self._learns(1):
            self._in_step().store([one._replace(rows=self._for_rival(one.rows)) for one in packed])

    def update(self, rng: np.random.Generator) -> None:
        rival = self._in_step()
        if self._learns(0):
            super().update(rng)
        if self._learns(1):
            rival.update(rng)
            self.updates = rival.updates
        if self.leader:
            self.reports |= rival.reports
        rival.reports.clear()

    def snapshot(self) -> GoalPolicy:
        own, self.rival.policy = super().snapshot(), self.rival.snapshot()
        self.rival_policy = self.rival.exploring_policy
        self.q_range = self.rival.q_range if self.leader else self.q_range
        return self.rival.policy if self.leader else own

    def start_new_run(self) -> None:
        super().start_new_run()
        self.rival.start_new_run()

    def state(self) -> State:
        return super().state() | {_PREFIX + name: value for name, value in self.rival.learner_state().items()}

    def absorb(self, chunk: State, owner: int) -> None:
        super().absorb(chunk, owner)
        if self._learns(1):
            self.rival.absorb(chunk | ({"rows": self._for_rival(chunk["rows"])} if "rows" in chunk else {}), owner)

    def actions_and_values(self, features: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return HindsightAgent.actions_and_values(self.rival if self.leader else self, features, actions)

    def why_stalled(self) -> str | None:
        return HindsightAgent.why_stalled(self.rival if self.leader else self)

    def _for_rival(self, rows: np.ndarray) -> np.ndarray:
        """Each learner counts actions in its own share of their range."""
        return self.columns.with_scaled_actions(rows, self.settings.action_range / self.rival.settings.action_range)

    def _learns(self, learner: int) -> bool:
        return not self.decided or self.leader == learner

    def _score(self, reached: dict[str, bool]) -> None:
        """The probe's episodes share no seeds, so they make no match."""
        for seed in (seed for seed in reached if seed in self.reached):
            own, theirs = self.reached[seed], reached[seed]
            self.wins = [
                (1 - 1 / _MEMORY) * old + new for old, new in zip(self.wins, (own > theirs, theirs > own), strict=True)
            ]
            self.rates = [old + (new - old) / 5 for old, new in zip(self.rates, (own, theirs), strict=True)]
        self.reached = {} if self.turn else reached
        if self.turn:
            # A match explores nothing new, so a rival that is weak or behind is given few.
            doubt = max(1 - self.rates[1] / _PROMISING, 0) ** 2 + max(-self.lead, 0) / _DECIDED
            self.next_match = self.cycles + 1 + max(round(_LONGEST_REST * min(doubt, 1)), int(self.lead <= 0))
        self.leader = int(self.lead > (0 if self.leader else _AHEAD))
        self.decided = abs(self.lead) > _DECIDED or self.rates[self.leader] > _SOLVED

    def _in_step(self) -> HindsightAgent:
        vars(self.rival).update({name: getattr(self, name) for name in ("steps", "steps_before", "cycles", "updates")})
        return self.rival

    def _reached(self, episode: Episode) -> bool:
        if not np.isnan(episode.success).all():
            return bool((episode.success == 1).any())
        goals = flat(episode, "achieved_goal")[1:], flat(episode, "desired_goal")[:-1]
        return bool(self.parts.inputs.goal.distance(*goals).min() < self.settings.length_scale)
