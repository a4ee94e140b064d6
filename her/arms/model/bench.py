"""Moves a gripper by itself, with no gravity and nothing else to touch."""

import copy
from typing import Any

import mujoco
import numpy as np

from her.arms.model import servos

_SECONDS = 0.8
_NO_CONTACT = int(mujoco.mjtDisableBit.mjDSBL_CONTACT)


class Bench:
    """Each move begins half open. The fingers get there without contacts, since a model may start them overlapping."""

    def __init__(self, model: Any, geoms: np.ndarray, start: np.ndarray, ends: dict[str, Any]) -> None:
        """`geoms` are the hand's, and `ends` has both ends of the targets of each of its actuators."""
        self.model = model = copy.copy(model)
        others = ~np.isin(np.arange(model.ngeom), geoms)
        model.geom_contype[others] = model.geom_conaffinity[others] = 0
        model.opt.gravity = 0
        self._controls = model.actuator_ctrladr[[model.actuator(name).id for name in ends]]
        self.half_open = mujoco.MjData(model)
        self.half_open.qpos = start
        servos.aim(model, start, self.half_open.ctrl)
        self.half_open = self.moved([np.mean(own) for own in ends.values()], contacts=False)

    def moved(self, targets: Any, contacts: bool = True) -> Any:
        """The state once the actuators have had these targets for a while."""
        model, data = self.model, copy.copy(self.half_open)
        data.ctrl[self._controls] = targets
        servos.hold(model, data)
        flags = model.opt.disableflags
        model.opt.disableflags |= 0 if contacts else _NO_CONTACT
        mujoco.mj_step(model, data, round(_SECONDS / model.opt.timestep))
        model.opt.disableflags = flags
        mujoco.mj_kinematics(model, data)
        return data
