"""Runs a policy that was trained on a task file, on a robot."""

import copy
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from her.arms.deploy.checks import Checks
from her.arms.deploy.fence import fenced
from her.arms.deploy.homing import homeward, is_home
from her.arms.deploy.readings import read_goals, read_robot
from her.arms.task.control import Control, Readings
from her.arms.task.layout import Layout
from her.errors import InputError
from her.policies.loading import load_policy
from her.policies.policy import Policy

_ONLY = np.arange(1)
_TIPPING_SECONDS = 0.5  # a tilt that lasts longer is no object that is tipping over


class _Episode(NamedTuple):
    """All that one call leaves for the next, apart from the policy's memory."""

    control: Control
    starts: dict[str, np.ndarray]  # the goals of the objects that must stay
    tilted: np.ndarray  # for each object, the seconds for which its quaternion has seemed to have w last


class Controller:
    """Turns measured joints, objects and goals into actuator targets. It needs MuJoCo, but neither torch nor MPI.

    Whatever the calls, each target is within its limits and its speed, stays near its measured joint, and keeps the
    effector in the workspace or brings it nearer. Otherwise the call raises and changes nothing.
    """

    def __init__(self, policy: Policy | str | os.PathLike[str], *, actor: Any = None) -> None:
        policy = getattr(policy, "policy", policy)  # what `her.train` returns stands for its last policy
        # A copy, so that nothing else writes to its memory.
        self.policy = copy.deepcopy(policy) if isinstance(policy, Policy) else load_policy(policy, actor=actor)
        origin = self.policy.origin
        if "arm" not in origin or origin.get("wrapper"):
            raise InputError(
                f"A Controller needs a policy that was trained on a task file without wrappers, and this one is from "
                f"{origin.get('env')}. Use her.load_policy, and build its observations yourself."
            )
        self._layout = layout = Layout.read(origin["arm"])
        self._control = Control(layout, 1)
        self._checks = Checks(self._control)
        # The speeds hold only at the period of the simulation, so `policy.paced()` must keep to that one.
        self.period = origin["period"] = layout.period
        self.joints = [*layout.joints, *([layout.gripper.joint] if layout.gripper else []), *layout.handles]
        self.scene_joints = list(layout.handles)  # those of `joints` that are drawers, doors or levers
        self.objects = list(layout.objects)
        self.actuators = [*self._control.actuators, *layout.held]
        self.reset()

    def reset(self) -> None:
        """Call it when an episode starts. The next targets then start from the measured joints."""
        self.policy.reset()
        self._episode: _Episode | None = None
        self._waiting: Control | None = None  # before an episode: on the way home, or while an object is lost
        self.at_home = False  # as of the latest call of `home`
        self.done = False  # the goal is met, and the arm holds still

    def home(self, joints: Mapping[str, Any]) -> dict[str, float]:
        """One slow step towards the start pose, with the gripper opening. It ends the episode, as `reset` does."""
        readings = read_robot(self._layout, joints, None, arm_only=True)
        self._checks.require_possible(readings)
        control = self._outside_episode(readings)
        targets = control.command(_ONLY, homeward(control, _ONLY), np.ones((1, 1)))
        self.reset()
        self._waiting, self.at_home = control, is_home(control, control.fingers.opening(readings.gripper))
        return self._named(targets)

    def act(
        self, joints: Mapping[str, Any], objects: Mapping[str, Any] | None = None, goals: Any = None
    ) -> dict[str, float]:
        """Call it once every `period` seconds. A call that raises changes nothing."""
        readings, places = read_robot(self._layout, joints, objects), read_goals(self._layout, goals)
        self._checks.require_possible(readings)
        self._checks.require_reachable(places)
        if not self._episode and np.isnan(readings.objects).any():  # an episode begins once all has been seen
            self._waiting = control = self._outside_episode(readings)
            control.still[:] = True
            return self._named(control.command(_ONLY, control.commanded, np.ones((1, 1))))
        episode, afresh = self._continued(readings)
        untouched = copy.deepcopy(self.policy)
        try:
            if afresh:
                self.policy.reset()
            targets = self._targets(episode, readings, places)
        except BaseException:
            self.policy = untouched
            raise
        self._episode, self._waiting, self.at_home, self.done = episode, None, False, bool(episode.control.done[0])
        return targets

    def _targets(self, episode: _Episode, readings: Readings, places: dict[str, np.ndarray]) -> dict[str, float]:
        control = episode.control
        (observation,), achieved = control.observe(_ONLY, readings)
        desired = control.goals.desired(episode.starts | places, control.tracks.poses[0])
        (goal,) = control.judge(_ONLY, achieved, desired[None])
        actions = self.policy.act({"observation": observation, "achieved_goal": achieved[0], "desired_goal": goal})[
            None
        ]
        if not np.isfinite(actions).all():
            raise InputError(f"The policy gave the action {actions[0].tolist()}, so there are no targets. Retrain it.")
        joints = control.next_joints(_ONLY, actions)
        return self._named(
            control.command(_ONLY, joints if control.still[0] else fenced(control, _ONLY, joints), actions)
        )

    def _outside_episode(self, readings: Readings) -> Control:
        """A copy of the control that takes these readings of the arm, and goes on from its last targets, if any."""
        last = self._episode.control if self._episode else self._waiting
        control = (last or self._control).copy()
        if last:
            self._checks.require_following(control, readings)
        else:
            control.begin(_ONLY, readings)
        control.measured[:], control.still[:] = readings.joints, False
        return control

    def _named(self, targets: np.ndarray) -> dict[str, float]:
        return dict(zip(self._control.actuators, targets[0].tolist(), strict=True)) | self._layout.held

    def _continued(self, readings: Readings) -> tuple[_Episode, bool]:
        """A copy of the episode that is ready for these readings, and whether it starts afresh with them."""
        layout, checks, last = self._layout, self._checks, self._episode
        control = (last.control if last else self._control).copy()
        if not last:
            self._refuse_tilts(checks.tilted(readings, swapped_only=False))
            control.begin(_ONLY, readings)
        else:
            checks.require_following(control, readings)
            # Gentle control doubts a jump, which may be the tracker's fault.
            if layout.gentle or not checks.objects_jumped(control, readings):
                tilted = checks.tilted(readings, swapped_only=True) * (last.tilted + self.period)
                self._refuse_tilts(tilted > max(_TIPPING_SECONDS, self.period))
                return _Episode(control, last.starts, tilted), False
            # The objects were set up anew. The arm was not, so its targets go on from where they are.
            control.set_up(_ONLY, np.where(np.isnan(readings.objects), control.tracks.poses, readings.objects))
        starts = {name: control.tracks.poses[0, layout.objects.index(name), :3].copy() for name in layout.staying}
        return _Episode(control, starts, np.zeros(len(layout.objects))), True

    def _refuse_tilts(self, tilted: np.ndarray) -> None:
        if tilted.any():
            raise InputError(
                f"{self.objects[tilted.argmax()]} reads as lying in a tilt that it cannot rest in. Give its quaternion "
                "with w first, as (qw, qx, qy, qz): ROS and SciPy put w last. Otherwise check the tracker's frame."
            )
