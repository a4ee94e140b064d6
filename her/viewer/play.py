"""Plays one episode at a time, and keeps each of its steps, so that the user can go back to any."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from her.engine.seeding import Purpose, episode_seeds
from her.envs.task import Task
from her.evaluation.robustness import Imperfect
from her.policies.observations import Observations
from her.policies.policy import Policy
from her.robots.marks import Mark
from her.viewer.own_task import OwnTask
from her.viewer.simulation import posed, simulation_in

Edits = dict[str | int, Callable[[], object]]  # by what the user has moved
_ONLY = np.arange(1)


class Conditions(NamedTuple):
    """They come on top of whatever the task has itself."""

    delay: int = 0
    noise: float = 0
    mass: float = 1  # a factor for the objects, or for all that moves if there are none


class Frame(NamedTuple):
    seen: Observations  # before any edits
    positions: np.ndarray  # of the bodies
    orientations: np.ndarray
    marks: list[Mark]
    at_goal: bool | None  # None if the task does not say
    edits: Edits


class Play:
    def __init__(self, task: Task) -> None:
        self.task = task
        own = None if task.robot else OwnTask(task)
        self.subject: Any = own or task.robot
        self._env = own.env if own else task.env
        self._masses: Any = None, None, 1  # the model's own masses and inertias, those that it was given, the factor
        self.begin(1, None, Conditions())
        before = self.data.time
        self.step()
        self.period = task.period or max(self.data.time - before, 0) or 0.05

    @property
    def data(self) -> Any:
        """Looked up each time, since a task may build a new model at each reset."""
        return simulation_in(self._env)

    @property
    def ended(self) -> bool:
        return len(self.actions) >= self.limit

    def begin(self, number: int, policy: Policy | None, conditions: Conditions) -> None:
        """The episodes are those of `her eval`, counted from 1."""
        self.number, self.policy, self.conditions = number, policy, conditions
        self.limit = self.task.horizon
        imperfect = conditions.delay or conditions.noise
        self._envs = self.task.one_instance(Imperfect(self._env, *conditions[:2]) if imperfect else self._env)
        self._weigh()
        seen = self._envs.reset(episode_seeds(number, 0, Purpose.EVALUATION)[-1:])
        self._weigh()  # again, for a task whose reset sets its masses
        if policy:
            policy.reset()
        self.actions: list[np.ndarray] = []
        self.frames = [self._frame(seen, self.subject.at_goal(), {})]

    def step(self) -> None:
        spec = self.task.action_spec
        idle = np.zeros((1, spec.low.size))  # the middle of the range
        action = self.policy.choose(self.frames[-1].seen) if self.policy else spec.to_task_units(idle)
        step = self._envs.step(action, _ONLY)
        self.actions.append(action)
        at_goal = None if np.isnan(step.success[0]) else bool(step.success[0])
        self.frames.append(self._frame(step.observations, at_goal, {}))
        # Once the user has been given more time, the task's own time limit no longer counts.
        if step.terminated[0] or (step.truncated[0] and self.limit == self.task.horizon):
            self.limit = len(self.actions)

    def edit(self, edits: Edits) -> None:
        """Changes the newest step, and gives the policy the time of a whole episode from there."""
        for change in edits.values():
            change()
        mujoco.mj_forward(self.data.model, self.data)
        last = self.frames[-1]
        self.frames[-1] = self._frame(last.seen, self.subject.at_goal(), last.edits | edits)
        self.limit = len(self.actions) + self.task.horizon

    def rewind(self, time: int) -> None:
        """Makes that step the newest. Wrappers and policies have state too, so the episode is played again."""
        if time < len(self.actions):
            kept = self.frames[: time + 1]
            self.begin(self.number, self.policy, self.conditions)
            for number, frame in enumerate(kept):
                if number:
                    self.step()
                if frame.edits:
                    self.edit(frame.edits)

    def _frame(self, seen: Observations, at_goal: bool | None, edits: Edits) -> Frame:
        now = posed(self.data)
        return Frame(seen, now.xpos.copy(), now.xquat.copy(), self.subject.marks(), at_goal, edits)

    def _weigh(self) -> None:
        model, factor = self.data.model, self.conditions.mass
        own, changed, applied = self._masses
        now = np.column_stack([model.body_mass, model.body_inertia])
        if not np.array_equal(now, changed):
            own, applied = now, 1
        if factor != applied:
            objects = model.jnt_bodyid[self.subject.movable_joints()]
            heavier = np.isin(model.body_rootid, objects) | np.isin(model.body_weldid, objects)
            now = own * np.where(heavier if len(objects) else model.body_weldid > 0, factor, 1)[:, None]
            model.body_mass, model.body_inertia = now[:, 0], now[:, 1:]
            welds = model.eq_data.copy()  # which a task may have set, and this call would compute again
            mujoco.mj_setConst(model, mujoco.MjData(model))
            model.eq_data = welds
        self._masses = own, now, factor
