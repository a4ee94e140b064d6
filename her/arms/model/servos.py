"""Position actuators: what they drive, where their targets go, and how they start."""

from typing import Any

import mujoco
import numpy as np

from her.errors import InputError

PLAIN = mujoco.MjSpec()  # parts that are added take its defaults, and not those of the user's model
_ON_JOINT, _ON_TENDON = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_TENDON)
_FILTERS = int(mujoco.mjtDyn.mjDYN_FILTER), int(mujoco.mjtDyn.mjDYN_FILTEREXACT)


def driven_joints(model: Any, actuator: int) -> dict[int, float]:
    """The joint that an actuator moves, or those of its fixed tendon, each with its coefficient."""
    kind, target = model.actuator_trntype[actuator], int(model.actuator_trnid[actuator, 0])
    if kind == _ON_TENDON and model.wrap_type[model.tendon_adr[target]] == int(mujoco.mjtWrap.mjWRAP_JOINT):
        wraps = model.tendon_adr[target] + np.arange(model.tendon_num[target])
        return dict(zip(model.wrap_objid[wraps].tolist(), model.wrap_prm[wraps].tolist(), strict=True))
    return {target: 1.0} if kind == _ON_JOINT else {}


def driven_joint(model: Any, actuator: int) -> int | None:
    return next(iter(driven_joints(model, actuator)), None)


def is_servo(model: Any, actuator: int) -> bool:
    """Whether it takes a position, and not a force or a speed."""
    stiffness = -model.actuator_biasprm[actuator, 1]
    integrates = model.actuator_dyntype[actuator] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    return bool(_gain(model, actuator) > 0 and stiffness > 0 and model.actuator_biastype[actuator] and not integrates)


def require_position_actuator(model: Any, actuator: int) -> None:
    if not is_servo(model, actuator):
        raise InputError(
            f"The actuator {model.actuator(actuator).name} takes a force or a speed, and a task file needs "
            "position actuators. Let `her new` write the file, since it adds them."
        )


def ratio(model: Any, actuator: int) -> float:
    """Its target, for each unit of its joint's position or its tendon's length."""
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    return float(-model.actuator_biasprm[actuator, 1] * gear / _gain(model, actuator))


def accepted(model: Any, actuator: int) -> np.ndarray | None:
    """The range of its targets, if the model gives one. An actuator's target is the first of its controls."""
    control = model.actuator_ctrladr[actuator]
    return model.actuator_ctrlrange[control] if model.actuator_ctrllimited[control] else None


def target_range(model: Any, actuator: int) -> np.ndarray:
    """The range that it accepts, or else the targets that take its joints to the ends of theirs."""
    if (given := accepted(model, actuator)) is not None:
        return given
    joints, target = driven_joints(model, actuator), model.actuator_trnid[actuator, 0]
    spans = [np.sort(share * model.jnt_range[joint]) for joint, share in joints.items() if model.jnt_limited[joint]]
    # A finger without a range of its own mirrors the one that has it.
    ends = np.mean(spans, 0) * len(joints) if spans else np.zeros(2)
    if model.actuator_trntype[actuator] == _ON_TENDON and model.tendon_limited[target]:
        ends = ends.clip(*model.tendon_range[target]) if spans else model.tendon_range[target]
    return np.sort(ends * ratio(model, actuator) - model.actuator_biasprm[actuator, 0] / _gain(model, actuator))


def dead_band(model: Any, actuator: int) -> float:
    """How far from its target the dry friction of its joint can hold that joint."""
    joint, share = next(iter(driven_joints(model, actuator).items()))
    gear = share * model.actuator_gear[model.actuator_outadr[actuator], 0]
    return float(model.dof_frictionloss[model.jnt_dofadr[joint]] / (-model.actuator_biasprm[actuator, 1] * gear**2))


def lag(model: Any, actuator: int) -> float:
    """The time constant with which its own damping and its joint's make it follow a target."""
    joint, share = next(iter(driven_joints(model, actuator).items()))
    gear = share * model.actuator_gear[model.actuator_outadr[actuator], 0]
    damping = model.dof_damping[model.jnt_dofadr[joint]] / gear**2 - model.actuator_biasprm[actuator, 2]
    return float(damping / -model.actuator_biasprm[actuator, 1])


def target_at(model: Any, actuator: int, positions: np.ndarray) -> float:
    """The target that holds its joints at these positions of the whole model."""
    length = sum(share * positions[model.jnt_qposadr[joint]] for joint, share in driven_joints(model, actuator).items())
    return float(length * ratio(model, actuator) - model.actuator_biasprm[actuator, 0] / _gain(model, actuator))


def aim(model: Any, positions: np.ndarray, controls: np.ndarray) -> None:
    """Sets the controls of every servo to hold these positions."""
    for actuator in range(model.nactuator):
        if is_servo(model, actuator) and driven_joints(model, actuator):
            controls[model.actuator_ctrladr[actuator]] = target_at(model, actuator, positions)


def hold(model: Any, data: Any) -> None:
    """Makes it as if the targets in `data` had long been held. A reset leaves filters and delays aiming at zero."""
    if not (model.na or model.nhistory):
        return
    slews = (model.actuator_dyntype == int(mujoco.mjtDyn.mjDYN_PID)) & (model.actuator_dynprm[:, 1] > 0)
    lagging = slews | (model.actuator_dyntype == _FILTERS[0]) | (model.actuator_dyntype == _FILTERS[1])
    data.act[model.actuator_actadr[lagging]] = data.ctrl[model.actuator_ctrladr[lagging]]
    for actuator in np.flatnonzero(model.actuator_history[:, 0]):
        past = np.tile(data.actuator(actuator).ctrl, (model.actuator_history[actuator, 0], 1))
        mujoco.mj_initCtrlHistory(model, data, actuator, None, past)


def _gain(model: Any, actuator: int) -> float:
    """The force for each unit of its target. In a <pid>, the usual place of that holds the integral gain."""
    if model.actuator_gaintype[actuator] != int(mujoco.mjtGain.mjGAIN_PID):
        return float(model.actuator_gainprm[actuator, 0])
    takes_position = model.actuator_ctrlspec[actuator] & int(mujoco.mjtCtrlInput.mjINPUT_POS)
    return float(-model.actuator_biasprm[actuator, 1]) if takes_position else 0.0
