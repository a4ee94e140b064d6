"""Makes the changes to a model that its task file records. The user's files stay as they are."""

from typing import Any

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.model.anatomy import require_name
from her.arms.task.task_file import Servo, TaskFile
from her.errors import InputError

_ON_JOINT = mujoco.mjtTrn.mjTRN_JOINT


def name_parts(spec: Any) -> set[str]:
    """A part with no name gets its kind and its number. An actuator gets its joint's. Returns the actuators' names."""
    kinds = {"body": spec.bodies, "joint": spec.joints, "equality": spec.equalities, "actuator": spec.actuators}
    given = set()
    for kind, parts in kinds.items():
        taken = {part.name for part in parts}
        for number, part in enumerate(parts):
            if not part.name:
                part.name = _unused(part.target if kind == "actuator" else f"{kind} {number}", taken)
                taken.add(part.name)
                given |= {part.name} if kind == "actuator" else set()
    return given


def mend(spec: Any, task: TaskFile) -> None:
    for name in task.release:
        require_name(name, [one.name for one in spec.equalities], "equality")
        spec.equality(name).active = False
    for pair in task.exclude:
        for name in pair:
            require_name(name, [body.name for body in spec.bodies], "body")
        spec.add_exclude(bodyname1=pair[0], bodyname2=pair[1])
    if task.servos:
        _add_servos(spec, task.servos)


def _add_servos(spec: Any, added: tuple[Servo, ...]) -> None:
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # the others are unstable with much damping
    for sensor in list(spec.sensors):  # they are never read, and may refer to an actuator that goes
        spec.delete(sensor)
    for servo in added:
        require_name(servo.joint, [joint.name for joint in spec.joints], "joint")
        joint = spec.joint(servo.joint)
        if joint.type not in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE):
            raise InputError(f"A servo needs a hinge or a slide, and {servo.joint} is neither. Remove its servo.")
        joint.armature = joint.armature if servo.armature is None else servo.armature
        joint.frictionloss = joint.frictionloss if servo.friction is None else servo.friction
    driven = [servo for servo in added if servo.kp]
    joints = {servo.joint for servo in driven}
    names = {}
    for actuator in list(spec.actuators):
        if moved := joints & _joints_of(spec, actuator):
            gain, bias = actuator.gainprm[0], actuator.biasprm
            if (
                actuator.trntype == _ON_JOINT
                and gain > 0
                and np.allclose([bias[0], -bias[1] * actuator.gear[0]], [0, gain])
            ):
                names[moved.pop()] = actuator.name  # its targets mean what they did
            spec.delete(actuator)
    for servo in driven:
        name = _unused(names.get(servo.joint, servo.joint), {one.name for one in spec.actuators})
        actuator = spec.add_actuator(servos.PLAIN.default, name=name, target=servo.joint, trntype=_ON_JOINT)
        actuator.set_to_position(kp=servo.kp, kv=servo.kv)
        if servo.force:
            actuator.forcelimited, actuator.forcerange = True, [-servo.force, servo.force]
    for equality in spec.equalities:  # a servo would stretch a coupling of MuJoCo's default softness
        if equality.type == mujoco.mjtEq.mjEQ_JOINT and joints & {equality.name1, equality.name2}:
            equality.solref = [2 * spec.option.timestep, 1]


def _joints_of(spec: Any, actuator: Any) -> set[str]:
    if actuator.trntype == mujoco.mjtTrn.mjTRN_TENDON:
        path = spec.tendon(actuator.target).path
        return {wrap.target.name for wrap in path if wrap.type == mujoco.mjtWrap.mjWRAP_JOINT}
    return {actuator.target} if actuator.trntype in (_ON_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT) else set()


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "'"
    return name
