"""Finds an arm's parts in its compiled model, or says which are missing."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy.spatial.distance import cdist

from her.arms.model import servos
from her.arms.model.bench import Bench
from her.arms.model.kinematics import Chain, chain_xml
from her.errors import InputError, suggestion

FREE, BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
PLAY = 0.1  # a passive joint with a smaller range than this is backlash
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_MOST_LISTED = 40
_ROWS = 256  # of a table of distances, which are held in memory at once


def names(model: Any, kind: str) -> list[str]:
    """Of the model's sites, bodies or actuators, with "" for those that have none."""
    count = getattr(model, {"site": "nsite", "body": "nbody", "actuator": "nactuator"}[kind])
    return [getattr(model, kind)(index).name for index in range(count)]


def require_name(name: str, known: list[str], what: str) -> None:
    if not name or name not in known:
        known = [one for one in known if one and one != "world"]
        listed = ", ".join(known[:_MOST_LISTED]) + ", ..." * (len(known) > _MOST_LISTED)
        shown = name or '""'
        raise InputError(f"The model has no {what} named {shown}.{suggestion(name, known)} It has: {listed or 'none'}.")


def lineage(model: Any, body: int) -> Iterator[int]:
    """The body, and those that carry it."""
    while body:
        yield body
        body = int(model.body_parentid[body])


def free_bodies(model: Any) -> list[str]:
    return [model.body(body).name for body in model.jnt_bodyid[model.jnt_type == FREE]]


def is_coupled(model: Any, joint: int) -> bool:
    """Whether an equality ties the joint to another, directly or through a fixed tendon."""
    tied = np.column_stack([model.eq_obj1id, model.eq_obj2id])
    tendons = np.repeat(np.arange(model.ntendon), model.tendon_num)
    tendons = tendons[(model.wrap_type == int(mujoco.mjtWrap.mjWRAP_JOINT)) & (model.wrap_objid == joint)]
    directly = joint in tied[model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)]
    return directly or bool(np.isin(tied[model.eq_type == int(mujoco.mjtEq.mjEQ_TENDON)], tendons).any())


def within_limits(model: Any, positions: np.ndarray) -> np.ndarray:
    joints = np.flatnonzero(model.jnt_limited & (model.jnt_type != FREE) & (model.jnt_type != BALL))
    positions, addresses = positions.copy(), model.jnt_qposadr[joints]
    positions[addresses] = positions[addresses].clip(*model.jnt_range[joints].T)
    return positions


def corners(model: Any, data: Any, geoms: np.ndarray) -> np.ndarray:
    """Of the geoms' bounding boxes, in the world [geoms * 8, 3]."""
    local = model.geom_aabb[geoms, None, :3] + _CORNERS * model.geom_aabb[geoms, None, 3:]
    return (data.geom_xpos[geoms, None] + local @ data.geom_xmat[geoms].reshape(-1, 3, 3).mT).reshape(-1, 3)


def solid_geoms(model: Any, root: int) -> np.ndarray:
    """Those that collide, of this body and all that it carries."""
    carried = [body for body in range(model.nbody) if root in lineage(model, body)]
    return np.flatnonzero(np.isin(model.geom_bodyid, carried) & (model.geom_contype | model.geom_conaffinity > 0))


def extent(model: Any, name: str) -> np.ndarray:
    """The corners [2, 3] of a free body's bounding box, from its origin, as the model places it."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    geoms = solid_geoms(model, model.body(name).id)
    if not len(geoms):
        raise InputError(f"The body {name} has no geom that collides, so nothing can move it. Give it one.")
    points = corners(model, data, geoms) - data.body(name).xpos
    return np.array([points.min(0), points.max(0)])


class Jaws(NamedTuple):
    joint: int
    targets: tuple[float, float]  # closed, and open
    positions: tuple[float, float]  # of the joint, likewise
    width: float  # by which they part, or somewhat more
    opened: np.ndarray  # the positions of the whole model


class Anatomy:
    """The joints from the base to the effector, with their actuators."""

    def __init__(self, model: Any, effector: str, offset: Any = (0, 0, 0), tool: np.ndarray | None = None) -> None:
        """`tool` is the way that the effector points, in its own frame, where that has been measured."""
        self.model, self._tool = model, tool
        sites = names(model, "site")
        require_name(effector, sites + names(model, "body"), "site or body")
        if effector in sites:
            site = model.site(effector)
            self.body, point, quat = int(site.bodyid[0]), site.pos, site.quat
        else:
            self.body, point, quat = model.body(effector).id, np.zeros(3), np.eye(4)[0]
        shift = np.empty(3)
        mujoco.mju_rotVecQuat(shift, np.array(offset, float), quat)
        carriers = list(lineage(model, self.body))
        direct = np.flatnonzero(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)).tolist()
        actuator_of = {servos.driven_joint(model, one): one for one in direct}
        self.joints: list[int] = []
        for joint in (model.joint(one) for one in range(model.njnt) if model.jnt_bodyid[one] in carriers):
            if joint.type[0] in (FREE, BALL):
                raise InputError(
                    f"{effector} hangs on a free or ball joint, and a task file needs an arm with a fixed base, made "
                    "of hinges and slides. Name another effector, or remove that joint."
                )
            if joint.id in actuator_of:
                self.joints.append(joint.id)
            elif not (joint.limited[0] and np.ptp(joint.range) < PLAY):
                raise InputError(
                    f"The joint {joint.name}, which carries {effector}, needs a position actuator of its own. "
                    "Let `her new` write the file, since it adds one."
                )
        if not self.joints:
            raise InputError(f"No joint moves {effector}. Name a site or a body at the end of the arm.")
        self.actuators = [actuator_of[joint] for joint in self.joints]
        for actuator in self.actuators:
            servos.require_position_actuator(model, actuator)
        own = self.actuators
        self.hand = int(model.jnt_bodyid[self.joints[-1]])
        self.point = point + shift  # the effector, in its body's frame
        self.controls = model.actuator_ctrladr[own]
        self.ratios = np.array([servos.ratio(model, actuator) for actuator in own])
        self.limits = np.array([self._limits(index) for index in range(len(own))])
        self.xml = chain_xml(model, self.body, self.point, quat, self.joints)
        self.chain = Chain(self.xml, self.limits)
        self.addresses = model.jnt_qposadr[self.joints]
        poses = np.random.default_rng(0).uniform(self.limits[:, 0], self.limits[:, 1], (200, len(own)))
        points = self.chain.positions(poses)
        self.base = self.chain.data.xanchor[0].copy()
        self.reach = float(np.linalg.norm(points - self.base, axis=1).max())

    def tool_direction(self) -> np.ndarray:
        """The way that the effector points, in its own frame: away from the last joint, along a wrist's roll axis."""
        if self._tool is not None:
            return self._tool
        chain = self.chain
        (point,), (axes,), _ = chain.linearised(self.limits.mean(1)[None])
        arms = [arm for arm in point - chain.data.xanchor[::-1] if np.linalg.norm(arm) > 0.02 * self.reach]
        direction = arms[0] / np.linalg.norm(arms[0]) if arms else axes[:, 2]
        along = direction @ chain.data.xaxis[-1]
        return (np.sign(along) * chain.data.xaxis[-1] if abs(along) > 0.8 else direction) @ axes

    def jaws(self, actuator: str, start: np.ndarray, fingers: dict[str, tuple[float, float]] | None = None) -> Jaws:
        """Drives the gripper to both ends of its range, with the rest of the model held at the positions `start`.

        `fingers` has the closed and open targets of each of its actuators, if they are known.
        """
        model = self.model
        joint, *_ = [self._finger_joint(name) for name in (actuator, *(fingers or ()))]
        index, geoms = model.actuator(actuator).id, solid_geoms(model, self.hand)
        if fingers:
            ends, bench = np.array(fingers[actuator]), Bench(model, geoms, start, fingers)
            states = [bench.moved(targets) for targets in zip(*fingers.values(), strict=True)]
        else:
            ends, states, data = servos.target_range(model, index), [], mujoco.MjData(model)
            for target in ends:
                data.qpos, data.ctrl[self.controls] = start, start[self.addresses] * self.ratios
                data.ctrl[model.actuator_ctrladr[index]] = target
                servos.hold(model, data)
                mujoco.mj_step(model, data, round(1 / model.opt.timestep))
                states.append(copy.copy(data))
        points = [corners(model, data, geoms) for data in states]
        positions = [float(data.qpos[model.jnt_qposadr[joint]]) for data in states]
        if not (len(geoms) and abs(positions[1] - positions[0]) > 1e-4):
            raise InputError(f"The gripper {actuator} moves nothing that collides. Give it a range, and fingers.")
        growth = width = 0.0
        for row in range(0, len(points[0]), _ROWS):
            before, after = (cdist(one[row : row + _ROWS], one) for one in points)
            growth, width = growth + (after - before).sum(), max(width, float(np.abs(after - before).max()))
        order = slice(None, None, 1 if fingers or growth > 0 else -1)
        (closed, opened), (first, last) = ends.tolist()[order], positions[order]
        return Jaws(joint, (closed, opened), (first, last), width, states[order][1].qpos)

    def _finger_joint(self, actuator: str) -> int:
        require_name(actuator, names(self.model, "actuator"), "actuator")
        index = self.model.actuator(actuator).id
        joint = servos.driven_joint(self.model, index)
        if joint is None or index in self.actuators:
            raise InputError(f"The gripper {actuator} must drive a joint that does not carry the effector.")
        servos.require_position_actuator(self.model, index)
        return joint

    def _limits(self, index: int) -> list[float]:
        """The joint's own, narrowed to what its actuator accepts."""
        joint, accepted = self.model.joint(self.joints[index]), servos.accepted(self.model, self.actuators[index])
        ranges = [joint.range] * int(joint.limited[0])
        ranges += [] if accepted is None else [np.sort(accepted / self.ratios[index])]
        ranges = ranges or [joint.qpos0[0] + np.array([-np.pi, np.pi])]
        return [float(max(low for low, _ in ranges)), float(min(high for _, high in ranges))]
