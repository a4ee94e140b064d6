"""Reach-first exploration, after Relay-HER (Luo et al. 2023).

The same networks also learn to bring the effector to a point. While exploring, that skill leads the effector to the
object, so episodes move the object from the start. Evaluation uses the task's policy alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.needs import idle_if
from her.aids.effector import KNOWN_COLUMNS, Effector
from her.calibrate.probe import Measurements
from her.calibrate.scale import rounded
from her.replay.hindsight import Samples
from her.replay.store import ReplayBuffer
from her.settings.fields import setting

_ARRIVED, _OFFSET_UNIT = 0.6, 2.0  # as shares of `unit`
_FURTHEST = 20.0  # as an input
_GUIDED_SHARE = 0.5
_HINDSIGHT_SHARE = 0.8


class ReachFirst(Aid):
    """Its inputs are the offset from the effector to the point, and a 1 that selects this skill."""

    SWITCH = "effector_columns"

    @dataclass(frozen=True)
    class Settings(Effector.Settings):
        reach_share: float = setting(
            0.15,
            "reach-first: share of samples that learn to reach",
            above=0,
            high=0.9,
            needs=(idle_if(lambda settings: not settings.effector, "there is no effector"),),
        )
        reach_distance: float = setting(
            0.05,
            "reach-first: guide the effector while it is further than this from the object",
            low=0,
            measured=True,
            needs=(KNOWN_COLUMNS,),
        )

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"reach_distance": rounded(0.8 * found.length_scale)}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._columns = setup.settings.effector_columns
        self.inputs = len(self._columns) + 1
        self.batch_rows = int(setup.settings.batch_size * setup.settings.reach_share)
        self.unit = setup.settings.length_scale  # about the size of the object
        self.far = setup.settings.reach_distance  # beyond this, the effector is not at its object

    def position(self, observation: Any) -> Any:
        """Of the effector, from NumPy arrays or tensors."""
        return observation[:, self._columns]

    def target(self, achieved: Any) -> Any:
        """The position at which the effector touches the object."""
        return achieved[:, : len(self._columns)]

    def _object(self, achieved: Any, desired: Any) -> Any:
        goal = self.setup.goal
        return self.target(goal.as_point(goal.attended(achieved, desired)[0]))

    def guide(self, inputs: np.ndarray, moment: Moment, rng: np.random.Generator) -> None:
        """Points some of the effectors that are far from their object at it."""
        position, achieved = self.position(moment.flat("observation")), moment.flat("achieved_goal")
        goals = achieved, moment.flat("desired_goal")
        point = self._object(*goals)
        guided = (np.linalg.norm(point - position, axis=1) > self.far) & (rng.random(len(inputs)) < _GUIDED_SHARE)
        for span, values, _ in self._aimed(*[self.setup.goal.into_frame(*goals, point - position)] * 2):
            inputs[guided, span] = values[guided] if np.ndim(values) else values

    def own_samples(self, store: ReplayBuffer, count: int, rng: np.random.Generator) -> Samples:
        """Steps scored for reaching a point: where the effector went later, or the object."""
        columns = store.columns
        draw = store.draw(count, rng)
        now = store.read(draw.row)
        after = store.read(draw.row + 1)
        later = self.position(store.read(draw.row + rng.integers(1, draw.ahead + 1), columns.observation))
        in_hindsight = store.to_device(rng.random((count, 1)) < _HINDSIGHT_SHARE)
        point = torch.where(in_hindsight, later, self._object(now[:, columns.achieved], now[:, columns.desired]))
        offset, next_offset = (
            self.setup.goal.into_frame(
                rows[:, columns.achieved], rows[:, columns.desired], point - self.position(rows[:, columns.observation])
            )
            for rows in (now, after)
        )
        missed = next_offset.norm(dim=1) > _ARRIVED * self.unit
        never = torch.zeros_like(missed)
        inputs = self._aimed(offset, next_offset)
        return Samples(store, draw, now, after, -missed.float(), never, never, draw.step[:0], inputs=inputs)

    def _aimed(self, *offsets: Any) -> list[tuple[slice, Any, Any]]:
        """The inputs for reaching, now and after a step. The task's goal is hidden."""
        flag = self.own_inputs.stop - 1
        now, after = ((offset / (_OFFSET_UNIT * self.unit)).clip(-_FURTHEST, _FURTHEST) for offset in offsets)
        own = slice(self.own_inputs.start, flag)
        return [(self.setup.goal_inputs, 0, 0), (own, now, after), (slice(flag, flag + 1), 1, 1)]
