"""Builds a task file's model: the user's own, with the mends, the table and the objects that the file adds."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.model.anatomy import Anatomy, free_bodies, require_name, solid_geoms, within_limits
from her.arms.model.contacts import firm_up
from her.arms.model.mjcf import Mjcf, compiled
from her.arms.task.mends import mend, name_parts
from her.arms.task.props import add_props, set_masses
from her.arms.task.task_file import TaskFile
from her.errors import InputError
from her.formats import limits

_KEY_FIELDS = {"qpos": "qpos", "ctrl": "ctrl", "act": "act", "mpos": "mocap_pos", "mquat": "mocap_quat"}


class Built(NamedTuple):
    model: Any
    keyframe: np.ndarray | None  # the positions of the first one, if there is one
    controls: np.ndarray  # the keyframe's, or neutral ones
    activations: np.ndarray  # likewise
    rest: np.ndarray  # the positions from which the arm is moved to its start
    unnamed: set[str]  # the actuators to which the model gives no name
    spec: Any


def build_model(mjcf: Mjcf, task: TaskFile) -> Built:
    spec = mjcf.spec()
    key = {name: np.array(getattr(key, name)) for key in spec.keys[:1] for name in _KEY_FIELDS}
    for one in list(spec.keys):  # they lack the added boxes
        spec.delete(one)
    _fit_timestep(spec, task)
    unnamed = name_parts(spec)
    mend(spec, task)
    if task.servos:  # the keyframe's controls are for other actuators
        key = {name: values for name, values in key.items() if name not in ("ctrl", "act")}
    added = add_props(spec, task, mjcf.assets)
    model = compiled(spec, task.model)
    objects = [one.name for one in task.object]
    for name in objects:
        require_name(name, free_bodies(model), "free body")
    if objects or added:
        anatomy = Anatomy(model, task.effector, task.offset)
        changed = _make_tangible(added, model, [anatomy.hand, *(model.body(name).id for name in objects)])
        changed |= set_masses(spec, model, task)
        if objects and task.gripper and task.opening and task.firm_contacts:
            firm_up(spec, anatomy, objects)
            changed = True
        model = compiled(spec, task.model) if changed else model
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    data = mujoco.MjData(model)
    for name, values in key.items():
        getattr(data, _KEY_FIELDS[name]).flat[: len(values)] = values
    # A reset puts a mocap body where the model has it, and the arm's kinematics read its place there too.
    mocaps = model.body_mocapid >= 0
    model.body_pos[mocaps], model.body_quat[mocaps] = data.mocap_pos, data.mocap_quat
    rest = data.qpos.copy()
    if task.servos or task.arm_start != "keyframe":  # another arm in the model stays where it is
        rest = within_limits(model, rest)
        servos.aim(model, rest, data.ctrl)
    return Built(model, data.qpos.copy() if key else None, data.ctrl.copy(), data.act.copy(), rest, unnamed, spec)


def _fit_timestep(spec: Any, task: TaskFile) -> None:
    """Shortens it until a period is a whole number of steps."""
    own = spec.option.timestep
    if not min(own, task.period) >= limits.SHORTEST_TIMESTEP:
        raise InputError(
            f"The timestep of {task.model} is {own:g} s and the period is {task.period:g} s, but neither may be under "
            f'{limits.SHORTEST_TIMESTEP:g} s. Usual values are <option timestep="0.002"/> and period = 0.05.'
        )
    spec.option.timestep = task.period / max(np.ceil(task.period / own - 1e-6), 1)
    for actuator in spec.actuators:  # the history of its controls must still cover its delay
        actuator.nsample = int(np.ceil(actuator.nsample * own / spec.option.timestep - 1e-6))


def _make_tangible(added: list[Any], model: Any, bodies: list[int]) -> bool:
    """Where a body's collision masks would let it pass through the added geoms, these take its bits too."""
    bits = 0
    for body in bodies:
        geoms = solid_geoms(model, body)
        if len(moving := geoms[model.geom_bodyid[geoms] != body]):  # the fingers matter more than the palm
            geoms = moving
        own = int(np.bitwise_or.reduce(model.geom_contype[geoms] | model.geom_conaffinity[geoms]))
        bits |= 0 if own & 1 else own
    for geom in added:
        geom.contype = geom.conaffinity = 1 | bits
    return bool(bits and added)
