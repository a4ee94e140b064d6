"""Plays a policy on the simulated arm, and films its successes in LeRobot's units."""

import contextlib
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from her.arms.deploy.controller import Controller
from her.arms.rig.drawing import Painter
from her.arms.rig.rig_file import Rig
from her.arms.rig.running import Runner
from her.arms.rig.simulated import SimStation
from her.arms.rig.workcell import Workcell

_DETAIL = 0.005  # of the arm's reach
_SHRINK = 2


class Frame(NamedTuple):
    state: dict[str, float]  # the motors' readings
    action: dict[str, float]  # the targets that were then sent
    goal: dict[str, float]
    image: np.ndarray


class _Unattended(SimStation):
    def tell(self, text: str) -> None:
        pass


class Recorder(Runner):
    """The policy gets the objects' true poses, so they need no markers."""

    tries = 1

    def __init__(self, controller: Controller, cell: Workcell, rig: Rig) -> None:
        super().__init__(controller, cell, _Unattended(cell, rig, None), rig)
        self._steps: list[tuple[dict[str, float], dict[str, float], np.ndarray]] = []

    def see(self, posture: np.ndarray) -> dict[str, Any]:
        robot = self.station.robot
        return robot.objects(robot.data.qpos)

    def scene_joints(self) -> dict[str, float]:
        return {name: float(self.station.robot.data.joint(name).qpos[0]) for name in self.controller.scene_joints}

    def act(self, posture: np.ndarray, objects: dict[str, Any], goals: dict[str, Any]) -> None:
        super().act(posture, objects, goals)
        assert self.arm.sent is not None
        state, action = (self.arm.rig.motors(own, bool(self.cell.jaws)) for own in (posture, self.arm.sent))
        self._steps.append((state, action, self.station.robot.data.qpos.copy()))

    def films(self, seeds: Sequence[int], backend: str) -> Generator[list[Frame], None, None]:
        """The frames of each episode. One that failed has none."""
        camera = self.arm.rig.camera
        assert camera
        smaller = {"size": tuple(side // _SHRINK for side in camera.size), "focal": camera.focal / _SHRINK}
        smaller["centre"] = tuple((middle + 0.5) / _SHRINK - 0.5 for middle in camera.centre)
        painter = Painter(self.cell, camera.model_copy(update=smaller), backend, _DETAIL * self.cell.reach)
        with contextlib.closing(painter), contextlib.closing(self.run(seeds, {})) as outcomes:
            for outcome in outcomes:
                steps, self._steps = self._steps * outcome["success"], []
                goal = {f"{name}.{i}": x for name, own in outcome["goals"].items() for i, x in enumerate(np.ravel(own))}
                yield [Frame(state, action, goal, painter(positions)) for state, action, positions in steps]
