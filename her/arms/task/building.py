"""Builds a task file's model: the user's own, with the mends, the table and the boxes that the file adds."""

import itertools
from typing import Any, NamedTuple

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.model.anatomy import Anatomy, free_bodies, require_name, solid_geoms, within_limits
from her.arms.model.contacts import firm_up
from her.arms.model.mjcf import Mjcf, compiled
from her.arms.task.mends import mend, name_parts
from her.arms.task.task_file import TaskFile
from her.errors import InputError
from her.formats import limits

_KEY_FIELDS = {"qpos": "qpos", "ctrl": "ctrl", "act": "act", "mpos": "mocap_pos", "mquat": "mocap_quat"}
_DENSITY = 700  # of wood
_COLOURS = [(0.85, 0.3, 0.2), (0.2, 0.5, 0.85), (0.3, 0.7, 0.3), (0.9, 0.75, 0.2)]


class Built(NamedTuple):
    model: Any
    keyframe: np.ndarray | None  # the positions of the first one, if there is one
    controls: np.ndarray  # the keyframe's, or neutral ones
    activations: np.ndarray  # likewise
    rest: np.ndarray  # the positions from which the arm is moved to its start
    unnamed: set[str]  # the actuators to which the model gives no name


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
    added = _add_props(spec, task)
    model = compiled(spec, task.model)
    objects = [one.name for one in task.object]
    for name in objects:
        require_name(name, free_bodies(model), "free body")
    if objects or added:
        anatomy = Anatomy(model, task.effector, task.offset)
        changed = _make_tangible(added, model, [anatomy.hand, *(model.body(name).id for name in objects)])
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
    if task.servos or task.arm_start == "ready":  # another arm in the model stays where it is
        rest = within_limits(model, rest)
        servos.aim(model, rest, data.ctrl)
    return Built(model, data.qpos.copy() if key else None, data.ctrl.copy(), data.act.copy(), rest, unnamed)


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


def _add_props(spec: Any, task: TaskFile) -> list[Any]:
    """Returns their geoms. They come from a model of their own, so that the user's defaults do not apply to them."""
    props = mujoco.MjSpec()
    geoms, named = [], []
    if task.table is not None:
        drawn = max([1, *(np.abs(region[:, :2]).max() + 0.3 for region in task.regions.values())])
        look = {"size": [drawn, drawn, 0.1], "rgba": [0.75, 0.72, 0.66, 1]}
        geoms.append(props.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, pos=[0, 0, task.table], **look))
        if not spec.lights:
            props.worldbody.add_light(pos=[0, 0, task.table + 3], dir=[0, 0, -1])
    for one, colour in zip(task.object, itertools.cycle(_COLOURS)):
        if one.size and spec.body(one.name):
            raise InputError(f"The model already has a body named {one.name}. Leave out its size, or rename it.")
        if one.size:
            body = props.worldbody.add_body(pos=np.mean(one.start, 0))
            named += [(body, one.name), (body.add_freejoint(), "" if spec.joint(one.name) else one.name)]
            look = {"size": np.array(one.size) / 2, "rgba": [*colour, 1]}
            geoms.append(body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, density=_DENSITY, **look))
    spec.attach(props, prefix="added by her/", frame=spec.worldbody.add_frame())
    for part, name in named:  # only now, so that they get no prefix
        part.name = name
    return geoms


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
