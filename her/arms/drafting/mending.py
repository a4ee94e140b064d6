"""Finds what keeps a published arm from following its targets, and the mends that a task file records for it."""

import collections
import copy
import itertools
from typing import Any

import mujoco
import numpy as np
from scipy.sparse.csgraph import connected_components

from her.arms.drafting.parts import SLIDE, Arm, carried, joints_of, links_of, surface
from her.arms.model import servos
from her.arms.model.anatomy import BALL, FREE, Anatomy, lineage, solid_geoms

_EQ = mujoco.mjtEq
_POSES = 40
_SLOWEST, _FASTEST = 30, 80  # natural frequencies, in radians a second: within a period or two, and yet stable
_SAG = 0.005  # radians or metres, that a servo gives way under its largest load
_WRIST_SHARE = 0.1  # of the stiffest joint's gain. A wrist carries little weight, but it must push.
# A servo that the model gives no force limit gets this many times its load, and enough to move this briskly.
_SPARE, _ACCELERATION, _SPEED, _WRIST_FORCE = 3, 40, 2, 0.3
_SQUEEZE = 20  # newtons
_STRAY = 0.04  # radians, or shares of the reach; a model's own servo is kept if it stays this near to its target

Entry = dict[str, Any]  # of a task file's `servos`


def random_states(model: Any, rest: np.ndarray, joints: list[int], fingers: list[int]) -> list[np.ndarray]:
    """Positions of the whole model, with these joints anywhere and the fingers half open."""
    ranges = np.where(model.jnt_limited[:, None], model.jnt_range, [-np.pi, np.pi])
    states = np.tile(rest, (_POSES, 1))
    low, high = ranges[joints].T
    states[:, model.jnt_qposadr[joints]] = np.random.default_rng(0).uniform(low, high, (_POSES, len(joints)))
    states[:, model.jnt_qposadr[fingers]] = ranges[fingers].mean(1)
    return list(states)


def overlapping(model: Any, rest: np.ndarray, arm: Arm) -> list[list[str]]:
    """Pairs of bodies that lie inside each other in most of the arm's poses, so that they would jam it."""
    data, counts = mujoco.MjData(model), collections.Counter[tuple[int, ...]]()
    for state in random_states(model, rest, joints_of(model, arm.links), joints_of(model, carried(model, arm.fingers))):
        data.qpos = state
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        counts.update({tuple(sorted(pair)) for pair in model.geom_bodyid[data.contact.geom].tolist()})
    moving = set(carried(model, arm.links[:1]))
    own = set(carried(model, [int(model.body_rootid[arm.hand])]))
    # The first link may sit in the table. The others swing through it at random, and that is no fault.
    pairs = [pair for pair in counts if moving & {*pair} and own >= {*pair} and counts[pair] >= 0.6 * _POSES]
    pairs += [pair for pair in counts if arm.links[0] in links_of(model)[[*pair]] and counts[pair] == _POSES]
    return [[model.body(body).name for body in pair] for pair in sorted({*pairs})]


def tethers(model: Any, arm: Arm) -> list[str]:
    """Equalities that tie the arm to something fixed, as in a model that is dragged by a mocap body."""
    links, moving = links_of(model), carried(model, arm.links[:1])
    found = []
    for index in np.flatnonzero(model.eq_active0):
        bodies = _tied_bodies(model, index)
        if any(body in moving for body in bodies) and not links[bodies].all():
            found.append(model.equality(index).name)
    return found


def _tied_bodies(model: Any, equality: int | np.integer) -> list[int]:
    if model.eq_type[equality] not in (int(_EQ.mjEQ_CONNECT), int(_EQ.mjEQ_WELD)):
        return []
    ends = [int(model.eq_obj1id[equality]), int(model.eq_obj2id[equality])]
    return model.site_bodyid[ends].tolist() if model.eq_objtype[equality] == int(mujoco.mjtObj.mjOBJ_SITE) else ends


def actuators_on(model: Any, joints: list[int]) -> list[int]:
    return [one for one in range(model.nactuator) if set(joints) & set(servos.driven_joints(model, one))]


def lacking_servos(model: Any, arms: list[Arm], arm: Arm) -> list[int]:
    """The arm's joints with no servo of their own, and those of other arms, which would fall."""

    def served(joint: int, directly: bool) -> bool:
        own = actuators_on(model, [joint])
        usable = [servos.is_servo(model, one) and not (directly and model.actuator_trntype[one]) for one in own]
        return bool(own) and all(usable)

    own = joints_of(model, arm.links)
    root, tied = model.body_rootid[arm.hand], _tied_joints(model)
    others = [one for one in arms if len(one.links) > 3 or model.body_rootid[one.hand] == root]
    looped = {body for index in range(model.neq) for end in _tied_bodies(model, index) for body in lineage(model, end)}
    idle = {joint for one in others if one.hand not in looped for joint in joints_of(model, one.links)}
    idle -= {*own, *joints_of(model, carried(model, arm.fingers)), *(joint for group in tied for joint in group)}
    idle = {joint for joint in idle if model.jnt_type[joint] not in (FREE, BALL)}
    return [one for one in own if not served(one, True)] + [one for one in sorted(idle) if not served(one, False)]


def arm_servos(model: Any, rest: np.ndarray, joints: list[int], wanted: list[int]) -> list[Entry]:
    """For the `wanted` among the `joints`: critically damped, and stiff enough for their inertia and their load."""
    data, matrix = mujoco.MjData(model), np.empty((model.nv, model.nv))
    inertias, loads = [], []
    for state in random_states(model, rest, joints, []):
        data.qpos = state
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_makeM(model, data)
        mujoco.mj_fullM(model, data, matrix)
        mujoco.mj_comVel(model, data)
        mujoco.mj_rne(model, data, 0, data.qfrc_bias)
        inertias.append(matrix.diagonal().copy())
        loads.append(np.abs(data.qfrc_bias))
    dofs = model.jnt_dofadr[joints]
    inertia, load, damping = np.max(inertias, 0)[dofs], np.max(loads, 0)[dofs], model.dof_damping[dofs]
    gains = np.max([inertia * _SLOWEST**2, load / _SAG, damping * _SLOWEST / 2], 0)
    needs = _SPARE * load + _ACCELERATION * inertia + _SPEED * damping + _SPARE * model.dof_frictionloss[dofs]
    entries = []
    for index, joint in enumerate(joints):
        if joint in wanted:
            alike = model.jnt_type[joints] == model.jnt_type[joint]
            force = force_limit(model, joint)
            if np.isinf(force):  # it would push through anything
                force = float(f"{max(needs[index], _WRIST_FORCE * needs[alike].max()):.2g}")
            kp = min(max(gains[index], _WRIST_SHARE * gains[alike].max()), force / _SAG)
            own = model.dof_armature[dofs[index]]
            armature = max(own, _rotor(model, kp))
            kv = max(2 * np.sqrt(kp * (inertia[index] + armature - own)) - damping[index], 0)
            entries.append(_entry(model, joint, armature, kp * _SAG / 2, kp=kp, kv=kv, force=force))
    return entries


def _rotor(model: Any, kp: float) -> float:
    """The inertia without which a servo on a light link would ring faster than the timestep can follow."""
    return kp / min(_FASTEST**2, 13 / model.opt.timestep)


def _entry(model: Any, joint: int, armature: float, most_friction: float, **servo: float) -> Entry:
    dof = model.jnt_dofadr[joint]
    values = {key: value for key, value in servo.items() if np.isfinite(value)}
    values |= {"armature": armature} if armature != model.dof_armature[dof] else {}
    values |= {"friction": most_friction} if model.dof_frictionloss[dof] > most_friction else {}
    rounded = {key: float(f"{value:.{6 if key == 'force' else 3}g}") for key, value in values.items()}
    return {"joint": model.joint(joint).name} | rounded


def force_limit(model: Any, joint: int) -> float:
    """The most that the model lets its actuators exert on the joint."""
    forces = []
    for one in actuators_on(model, [joint]):
        limits = [np.abs(model.actuator_forcerange[one]).max()] if model.actuator_forcelimited[one] else []
        if not model.actuator_biastype[one] and (accepted := servos.accepted(model, one)) is not None:
            limits.append(np.abs(accepted * model.actuator_gainprm[one, 0]).max())
        gear = model.actuator_gear[model.actuator_outadr[one], 0] * servos.driven_joints(model, one)[joint]
        forces.append(min(limits, default=np.inf) * abs(gear))
    own = np.abs(model.jnt_actfrcrange[joint]).max() if model.jnt_actfrclimited[joint] else np.inf
    return float(min(own, sum(forces) or np.inf))


def _tied_joints(model: Any) -> list[list[int]]:
    """The joints of each equality between joints, the follower first, and those of each fixed tendon."""
    active = np.flatnonzero(model.eq_active0 & (model.eq_type == int(_EQ.mjEQ_JOINT)) & (model.eq_obj2id >= 0))
    groups = [[int(model.eq_obj1id[one]), int(model.eq_obj2id[one])] for one in active]
    for first, count in zip(model.tendon_adr, model.tendon_num, strict=True):
        if model.wrap_type[first] == int(mujoco.mjtWrap.mjWRAP_JOINT):
            groups.append(model.wrap_objid[first : first + count].tolist())
    return groups


def finger_servos(model: Any, arm: Arm, replace: bool) -> list[Entry]:
    """For each set of finger joints that move together, unless it has a servo that is not to be replaced."""
    joints, links = joints_of(model, carried(model, arm.fingers)), links_of(model)
    ties = _tied_joints(model) + [joints_of(model, carried(model, [finger])) for finger in arm.fingers]
    ties += [joints_of(model, links[_tied_bodies(model, one)].tolist()) for one in np.flatnonzero(model.eq_active0)]
    joined = np.zeros((model.njnt, model.njnt), bool)
    for tie in ties:
        tie = [joint for joint in tie if joint in joints]
        joined[np.ix_(tie, tie)] = True
    labels = connected_components(joined)[1]
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    followers = model.eq_obj1id[model.eq_type == int(_EQ.mjEQ_JOINT)]
    entries = []
    for label in np.unique(labels[joints]):
        group = [joint for joint in joints if labels[joint] == label]
        actuators = actuators_on(model, group)
        if actuators and not replace and all(servos.is_servo(model, one) for one in actuators):
            continue
        ranged = [joint for joint in group if model.jnt_limited[joint]]
        driven = [joint for joint in ranged if actuators_on(model, [joint])]
        driven = driven or sorted(ranged, key=lambda joint: joint in followers)[:1]
        if not driven:
            continue
        lead = driven[0]
        points = surface(model, data, solid_geoms(model, model.jnt_bodyid[lead])) - data.xanchor[lead]
        lever = 1 if model.jnt_type[lead] == SLIDE else np.linalg.norm(points, axis=1).max(initial=0.02)
        force = min(_SQUEEZE * lever, force_limit(model, lead))
        kp = force / (0.1 * np.ptp(model.jnt_range[lead]))  # it squeezes fully on all but the thinnest object
        armature = _rotor(model, kp)
        servo = {"kp": kp, "kv": kp / _SLOWEST}
        for joint in group:
            own = servo | {"force": min(force, force_limit(model, joint))} if joint in driven else {}
            entries.append(_entry(model, joint, armature, 0.02 * force, **own))
    return entries


def straying(anatomy: Anatomy, rest: np.ndarray, poses: np.ndarray) -> tuple[dict[int, float], float]:
    """Leads the arm through the poses.

    Returns the joints that do not settle at them, each with its error, and the effector's largest miss.
    """
    model = copy.copy(anatomy.model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data, steps = mujoco.MjData(model), max(round(0.05 / model.opt.timestep), 1)
    data.qpos = rest
    data.qpos[anatomy.addresses] = poses[0]
    servos.aim(model, data.qpos, data.ctrl)
    servos.hold(model, data)
    # MuJoCo's dry friction lets a joint creep, so a joint that sticks within a period may yet arrive in the end.
    errors = np.array([servos.dead_band(model, actuator) for actuator in anatomy.actuators])
    miss = 0.0
    for before, after in itertools.pairwise(poses):
        for period in range(30):
            data.ctrl[anatomy.controls] = (before + min(period / 12, 1) * (after - before)) * anatomy.ratios
            mujoco.mj_step(model, data, steps)
            errors = np.maximum(errors, np.abs(data.qpos[anatomy.addresses] - after) * (period > 25))
        wanted, reached = anatomy.chain.positions(np.array([after, data.qpos[anatomy.addresses]]))
        miss = max(miss, float(np.linalg.norm(reached - wanted)))
    allowed = _STRAY * np.where(model.jnt_type[anatomy.joints] == SLIDE, 0.5 * anatomy.reach, 1)
    judged = zip(anatomy.joints, errors, allowed, strict=True)
    return {joint: error for joint, error, most in judged if error > most}, miss
