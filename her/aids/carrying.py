"""An object that must go over a rim or a wall is led there by a planner.

Hindsight alone teaches the straight way, which ends against the wall.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.needs import HINDSIGHT, NO_IMAGES, PLAY, idle_if
from her.agents.hindsight.settings import HindsightSettings
from her.envs.task import Task
from her.errors import InputError
from her.planners.carry import Carry
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting


class Carrying(Aid):
    SWITCH = "carry_heights"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        carry_heights: list[float] | None = setting(
            None,
            "lead each object of the goal up to this height, across, and down",
            unset="off",
            measured=True,
            needs=(NO_IMAGES, PLAY, HINDSIGHT),
        )
        carry_radius: float = setting(
            0.03,
            "carry_heights: an object this near to a goal on its way has reached that",
            above=0,
            measured=True,
            needs=(idle_if(lambda settings: not settings.carry_heights, "carry_heights is off"),),
        )

        def for_task(self, task: Task) -> Self:
            parts = self.goal_kind(task).parts
            if self.carry_heights and (
                len(self.carry_heights) != parts or math.prod(task.shapes["desired_goal"]) < 3 * parts
            ):
                raise InputError(
                    f"carry_heights needs a height for each of {parts} position(s) in the goal. Correct it."
                )
            return super().for_task(task)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings, goal = setup.settings, setup.goal
        lets_go = goal.part_size - len(getattr(goal, "angle", ())) > 3
        self.planner = Carry(settings.carry_heights, settings.carry_radius, lets_go)

    def policy_planner(self) -> Carry | None:
        """For several objects, the planner that chooses among them holds this one."""
        return self.planner if self.setup.goal.parts == 1 else None

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """A sample that has kept its own goal gets the one that the planner gave for it."""
        settings, columns = self.setup.settings, self.setup.columns
        goals = self.planner.next_goals(torch, samples.now[:, columns.achieved], samples.now[:, columns.desired])
        changed = samples.store.to_device(samples.relabelled)
        goals[changed] = samples.now[changed, columns.desired]
        samples.now[:, columns.desired] = samples.after[:, columns.desired] = goals
        missed = self.setup.goal.distance(samples.after[:, columns.achieved], goals) > self.planner.radius
        samples.reward = settings.reward_shift - missed / settings.reward_scale + samples.extra_reward
