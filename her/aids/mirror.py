"""For a symmetric robot, the mirror image of a stored step is a step that could have happened."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.needs import BARE, NO_CAMERA, NO_IMAGES, Need
from her.agents.hindsight.settings import HindsightSettings
from her.envs import trials
from her.replay.hindsight import Hindsight, Samples
from her.settings.fields import setting

_FETCH = Need(
    lambda _, task: not (task.robot and task.robot.reflection and trials.has_own_spaces(task)),
    "it lacks the observations of a Fetch task with an object",
)


class Mirror(Aid):
    SWITCH = "mirror"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        mirror: bool = setting(
            False,
            "Fetch with an object: reflect half of the samples left to right",
            needs=(_FETCH, NO_CAMERA, NO_IMAGES, BARE),
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.task.robot and setup.task.robot.reflection
        axis, plane, positions, negated, swapped = setup.task.robot.reflection
        columns = setup.columns
        self._order = torch.arange(columns.width)
        self._sign = torch.ones(columns.width)
        self._offset = torch.zeros(columns.width)
        positions = [*positions, columns.achieved.start + axis]
        self._offset[[*positions, columns.desired.start + axis]] = 2 * plane
        self._sign[columns.desired.start + axis] = -1
        # The history's changes of the reading and its actions reflect like the present ones.
        readings, actions = [0], [columns.action.start]
        if history := columns.history_layout:
            first_action = columns.history.start + history.changes_width
            readings += range(columns.history.start, first_action, history.reading_size)
            actions += range(first_action, columns.history.stop, history.action_size)
        for start in readings:
            pairs = start + torch.tensor(swapped)
            self._order[pairs] = pairs.flip(1)
            self._sign[start + torch.tensor([*positions, *negated])] = -1
        self._sign[torch.tensor(actions) + axis] = -1

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        self.reflect_(samples.now[::2])
        self.reflect_(samples.after[::2])

    def reflect_(self, rows: Tensor) -> None:
        order, sign, offset = (
            part.to(rows.device, non_blocking=True) for part in (self._order, self._sign, self._offset)
        )
        rows.copy_(torch.addcmul(offset, rows[:, order], sign))
