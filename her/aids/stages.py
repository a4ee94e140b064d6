"""Goals of several parts: the networks learn to place one part, and a planner takes the parts in turn.

A sample keeps its goal for one part only, so each is relabelled by itself. Its reward asks that this part be placed
and then let go, and that the others stay still.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import torch

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.calibrate.motion import flat
from her.envs.rollout import Episode
from her.policies.goal_policy import GoalPolicy
from her.policies.planners import Stages
from her.replay.hindsight import Hindsight, Samples

_AIM = 0.8  # of part_radius, so that a part that just counts here is safely placed
_CLEARANCE = 1.5  # length scales
_LOST = 3.0  # length scales further from its goal than at the start
# Costs of a step, beside the 1 that a miss costs.
_HOLDING_COST = 0.5  # while the effector stays at a placed part
_STRAYING_COST = 0.5  # while it is far from the part
_DISTURBING_COST = 2.0  # for each part_radius that another part moves
_IDLE_WEIGHT = 0.05  # of a part that is at its goal and far from the effector
_RECENT_EPISODES = 50
_STAYING_STEPS = 5  # that a part must spend at its goal, for its episode to count


class StagedGoals(Aid):
    SAVED = ("placed_share",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings = setup.settings
        radius, clearance = settings.part_radius or settings.length_scale, _CLEARANCE * settings.length_scale
        self.planner = Stages(settings.goal_parts, radius, settings.effector_columns, clearance)
        self.placed_share = 0.0  # of recent exploring episodes: those that placed a part

    def observe(self, episodes: Sequence[Episode]) -> dict[str, float]:
        for placed in itertools.chain(*self.setup.world.allgather(list(map(self._placed_one, episodes)))):
            self.placed_share += (placed - self.placed_share) / _RECENT_EPISODES
        return {"placed_share": self.placed_share}

    def aim(self, moment: Moment, rng: np.random.Generator) -> np.ndarray:
        if moment.time == 0:
            self._stages = np.zeros(len(moment.episodes), int)
        observation, achieved, goals = map(moment.flat, ("observation", "achieved_goal", "desired_goal"))
        stage = self._stages[moment.episodes]
        self.planner.advance(stage, observation, achieved, goals)
        self._stages[moment.episodes] = stage
        return self.planner.next_goals(stage, achieved, goals)

    def gives_up(self, moment: Moment) -> np.ndarray:
        """Once an object has been knocked far away, the rest of the episode would teach nothing."""
        distances = self._distances(moment.flat("achieved_goal"), moment.flat("desired_goal"))
        if moment.time == 0:
            self._first_distances = distances
        return (distances > self._first_distances[moment.episodes] + _LOST * self.setup.settings.length_scale).any(1)

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        settings, columns, planner = self.setup.settings, self.setup.columns, self.planner
        count = len(samples.now)
        goals, before, after = (
            rows[:, span].reshape(count, planner.parts, -1)
            for rows, span in (
                (samples.now, columns.desired),
                (samples.now, columns.achieved),
                (samples.after, columns.achieved),
            )
        )
        radius = _AIM * planner.radius
        gaps = planner.gaps(torch, samples.after[:, columns.observation], after) / planner.clearance
        nearness = (2 - 2 * gaps).clamp(0, 1)
        # A part that lies at its goal untouched teaches little, so it is seldom chosen.
        weights = ((goals - before).norm(dim=2) > radius) + nearness + _IDLE_WEIGHT
        waits = samples.store.to_device(rng.standard_exponential(weights.shape, np.float32)) / weights
        chosen = waits.argmin(1, keepdim=True) == torch.arange(planner.parts, device=waits.device)

        placing = torch.where((goals - after).norm(dim=2) > radius, 1, _HOLDING_COST * nearness)
        if planner.effector:
            placing += _STRAYING_COST * ((gaps - 1.25) / 3).clamp(0, 1)
        # A beginner who paid for clumsiness would learn to touch nothing.
        care = float(np.clip((self.placed_share - 0.2) / 0.3, 0, 1))
        moved = ((after - before).norm(dim=2) - settings.rest_tolerance / 2) / planner.radius
        cost = torch.where(chosen, placing, care * _DISTURBING_COST * moved.clamp(0, 2)).sum(1)
        samples.reward = settings.reward_shift - cost / settings.reward_scale + samples.extra_reward
        samples.terminal = samples.failed
        goals = goals.reshape(count, -1).clone()
        for rows in (samples.now, samples.after):
            rows[:, columns.desired] = planner.only(torch, chosen, rows[:, columns.achieved], goals)

    def finish(self, policy: GoalPolicy) -> GoalPolicy:
        return dataclasses.replace(policy, planner=self.planner)

    def _placed_one(self, episode: Episode) -> bool:
        placed = self._distances(flat(episode, "achieved_goal"), flat(episode, "desired_goal")) <= self.planner.radius
        return bool((placed & ~placed[0]).sum(0).max() >= _STAYING_STEPS or episode.success[-1] == 1)

    def _distances(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """[n, parts]."""
        return np.linalg.norm((goals - achieved).reshape(len(goals), self.planner.parts, -1), axis=2)
