"""For a robot whose controller holds it still at the goal, or when its object is out of reach.

Actions then do nothing, and for other goals hindsight would learn from that that they never do.
"""

from dataclasses import dataclass

import numpy as np

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.needs import Need
from her.agents.hindsight.settings import HindsightSettings
from her.envs import trials
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting

_OWN_GOALS = Need(
    lambda _, task: not task.robot or task.camera or any("goal" in key for key in trials.changed_by_wrappers(task)),
    "it is no task file, or its goals are changed on their way",
)


class Resting(Aid):
    SWITCH = "rest_steps"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        rest_steps: int = setting(
            0,
            "task files: an exploring episode ends after this many steps at its goal; 0 is off",
            low=0,
            measured=True,
            needs=(_OWN_GOALS,),
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.task.robot
        self._robot = setup.task.robot

    def gives_up(self, moment: Moment) -> np.ndarray:
        if moment.time == 0:
            self._steps = np.zeros(len(moment.episodes), int)
        achieved = moment.flat("achieved_goal")
        resting = self._robot.has_arrived(achieved, moment.flat("desired_goal")) | np.array(
            self._robot.is_out_of_reach(achieved)
        )
        self._steps[moment.episodes] = steps = (self._steps[moment.episodes] + 1) * resting
        return steps >= self.setup.settings.rest_steps

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """An object out of reach is a failure, and a failure meets no goal, not even the place where it happened."""
        settings, achieved = self.setup.settings, samples.after[:, self.setup.columns.achieved].cpu().numpy()
        samples.failed = samples.failed | samples.store.to_device(np.array(self._robot.is_out_of_reach(achieved)))
        samples.terminal = samples.terminal | samples.failed
        miss = settings.reward_shift - 1 / settings.reward_scale
        samples.reward = samples.reward.where(~samples.failed, samples.reward.clamp(max=miss))
