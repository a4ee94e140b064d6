"""Goals of several parts: the networks learn to place one part, and a planner takes the parts in turn.

A sample keeps its goal for one part only, so each is relabelled by itself. Its reward asks that this part be placed
and then let go, and that the others stay still.
"""

import dataclasses

import numpy as np
import torch

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.policies.goal_policy import GoalPolicy
from her.policies.planners import Stages
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import Replay

_AIM = 0.7  # of part_radius, so that a part that just counts here is safely placed
_CLEARANCE = 1.5  # length scales
_HOLDING_COST = 0.4  # of a step, beside the 1 that a miss costs
_DISTURBING_COST = 4.0  # for each length scale that another part moves
_STRAYING_COST = 0.5  # of a step in which the effector is far from the part
_IDLE_WEIGHT = 0.05  # of a part that is at its goal and far from the effector


class StagedGoals(Aid):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings = setup.settings
        radius = settings.part_radius or settings.length_scale
        self.planner = Stages(
            settings.goal_parts, radius, settings.effector_columns, _CLEARANCE * settings.length_scale
        )

    def aim(self, moment: Moment, rng: np.random.Generator) -> np.ndarray:
        if moment.time == 0:
            self._stages = np.zeros(len(moment.episodes), int)
        observation, achieved, goals = map(moment.flat, ("observation", "achieved_goal", "desired_goal"))
        stage = self._stages[moment.episodes]
        self.planner.advance(stage, observation, achieved, goals)
        self._stages[moment.episodes] = stage
        return self.planner.next_goals(stage, achieved, goals)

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
        placing = placing + _STRAYING_COST * ((gaps - 1.25) / 3).clamp(0, 1) * bool(planner.effector)
        moved = ((after - before).norm(dim=2) - settings.rest_tolerance / 2) / settings.length_scale
        cost = torch.where(chosen, placing, _DISTURBING_COST * moved.clamp(0, 1)).sum(1)
        samples.reward = settings.reward_shift - cost / settings.reward_scale + samples.extra_reward
        samples.terminal = samples.failed
        goals = goals.reshape(count, -1).clone()
        for rows in (samples.now, samples.after):
            rows[:, columns.desired] = planner.only(torch, chosen, rows[:, columns.achieved], goals)

    def typical(self, replay: Replay, steps: np.ndarray) -> np.ndarray:
        """An object that was knocked far away would widen the spread in which the others are seen."""
        goals = replay.desired(steps)
        now, first = (
            torch.as_tensor(goals - replay.achieved(steps, later))
            .reshape(len(steps), self.planner.parts, -1)
            .norm(dim=2)
            for later in (0, -replay.steps_before(steps))
        )
        kept = (now < first + 2 * self.setup.settings.length_scale).all(1).cpu().numpy()
        return steps[kept] if kept.any() else steps

    def finish(self, policy: GoalPolicy) -> GoalPolicy:
        return dataclasses.replace(policy, planner=self.planner)
