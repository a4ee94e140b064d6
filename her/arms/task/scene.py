"""Lays a task file's task out in its model: where the arm starts, where it may go, and how it grips."""

import itertools

import numpy as np

from her.arms.model import servos
from her.arms.model.anatomy import Anatomy, extent, lineage, names
from her.arms.model.mjcf import Mjcf
from her.arms.model.resting import hull, table_height
from her.arms.task.building import build_model
from her.arms.task.control import Gripper, Layout
from her.arms.task.task_file import TaskFile
from her.errors import InputError

DOWN = np.array([[0.0, 0, -1]])
_SEEDS = 24  # first guesses for inverse kinematics


def pointing_down(anatomy: Anatomy, point: np.ndarray, first: np.ndarray | None) -> np.ndarray:
    """Joint positions that put the effector there, the best first: pointing down, and near `first` if it is given."""
    chain = anatomy.chain
    middle = anatomy.limits.mean(1) if first is None else first.clip(chain.low, chain.high)
    guesses = np.random.default_rng(0).uniform(chain.low, chain.high, (_SEEDS, len(middle)))
    tool = anatomy.tool_direction()
    poses = chain.solve(np.vstack([middle, (guesses + middle) / 2]), point, (tool[None], DOWN))
    positions, axes, _ = chain.linearised(poses)
    away = np.square((poses - middle) / np.ptp(anatomy.limits, axis=1)).sum(1)
    # An elbow that hangs low would hit the table.
    lowest = np.array([_lowest_joint(anatomy, pose) for pose in poses])
    costs = 100 * np.linalg.norm(positions - point, axis=1) / anatomy.reach + 3 * (axes @ tool)[:, 2] + away
    return poses[(costs + 2 * (lowest < min(point[2], anatomy.base[2]) - 1e-3)).argsort(kind="stable")]


def _lowest_joint(anatomy: Anatomy, pose: np.ndarray) -> float:
    anatomy.chain.positions(pose[None])
    return float(anatomy.chain.data.xanchor[:, 2].min())


class Scene:
    def __init__(self, mjcf: Mjcf, task: TaskFile) -> None:
        self.task = task
        self.mjcf = mjcf
        self.model, keyframe, self.start_targets, self.start_activations, self.start, unnamed = build_model(mjcf, task)
        model = self.model
        self.anatomy = anatomy = Anatomy(model, task.effector, task.offset)
        self._require_metres()
        self.bodies = [model.body(one.name).id for one in task.object]
        self.object_addresses = model.jnt_qposadr[model.body_jntadr[self.bodies]]
        self.extents = {one.name: extent(model, one.name) for one in task.object}
        self.size = max((float(np.ptp(box, axis=0).max()) for box in self.extents.values()), default=0)

        corners = np.concatenate(list(task.regions.values()))
        low, high = corners.min(0), corners.max(0)
        above = (low + high) / 2
        if task.object:
            above[2] = max(one.start[1][2] for one in task.object) + 1.5 * self.size
        ready = self._ready(above, keyframe)
        self._require_reach(ready)
        if keyframe is None or task.arm_start == "ready":
            self.start[anatomy.addresses] = ready
            turns = self.object_addresses[:, None] + np.arange(3, 7)
            self.start[turns] = model.qpos0[turns]  # in which their extents were measured
        self.start_targets[anatomy.controls] = self.start[anatomy.addresses] * anatomy.ratios

        # The effector may get behind an object and above a stack, but not far into the table.
        margin = 1.5 * self.size + task.tolerance
        stack = sum(bool(one.on) for one in task.object) * self.size
        first = anatomy.chain.positions(np.array([ready, self.start[anatomy.addresses]]))
        floor = low[2] - (0.1 * self.size if task.object else task.tolerance)
        box = np.vstack([[*(low[:2] - margin), floor], high + margin + np.array([0, 0, stack]), first])
        gripper = self._gripper(ready)
        commanded = [*anatomy.actuators, *(model.actuator(name).id for name in (gripper.ends if gripper else ()))]
        unnamed -= {task.gripper, *(one.actuator for one in task.fingers)}
        self.layout = Layout(
            chain=anatomy.xml,
            joints=[model.joint(joint).name for joint in anatomy.joints],
            actuators=[model.actuator(actuator).name for actuator in anatomy.actuators],
            ratios=anatomy.ratios.tolist(),
            limits=anatomy.limits.tolist(),
            held={
                name: self._held_target(index)
                for index, name in enumerate(names(model, "actuator"))
                if name not in unnamed and index not in commanded and model.actuator_ctrlnum[index]
            },
            gripper=gripper,
            ready=ready.tolist(),
            workspace=[box.min(0).tolist(), box.max(0).tolist()],
            by_joints=task.control == "joints",
            speed=task.speed,
            joint_speed=task.joint_speed,
            period=task.period,
            effector=task.effector,
            objects=[one.name for one in task.object],
            bases={
                one.name: (one.on, float(self.extents[one.on][1, 2] - self.extents[one.name][0, 2]))
                for one in task.object
                if one.on
            },
            staying=[one.name for one in task.object if not (one.goal or one.on)],
            tolerance=task.tolerance,
            opening=task.opening,
            table=table_height(model),
            hulls={one.name: hull(model, one.name) for one in task.object},
        )

    def _ready(self, above: np.ndarray, keyframe: np.ndarray | None) -> np.ndarray:
        anatomy, posture = self.anatomy, self.task.posture
        if not posture:
            return pointing_down(anatomy, above, None if keyframe is None else keyframe[anatomy.addresses])[0]
        if len(posture) != len(anatomy.joints):
            joints = ", ".join(self.model.joint(joint).name for joint in anatomy.joints)
            raise InputError(f"posture needs one number for each of the joints {joints}. Give those, or remove it.")
        first = np.clip([posture], *anatomy.limits.T)
        return anatomy.chain.solve(first, above, anatomy.chain.held(first[0]))[0]

    def _held_target(self, actuator: int) -> float:
        target = self.start_targets[self.model.actuator_ctrladr[actuator]]
        accepted = servos.accepted(self.model, actuator)
        return float(target if accepted is None else target.clip(*accepted))

    def _gripper(self, ready: np.ndarray) -> Gripper | None:
        """Also sets its first target. A gripper that may not open is only held closed."""
        task, model = self.task, self.model
        lifted = [one for one in task.object if one.on or (one.goal and one.goal[1][2] > one.start[1][2] + self.size)]
        if lifted and not (task.gripper and task.opening):
            raise InputError(f"{lifted[0].name}'s goal is in the air, so it needs a gripper that opens. Name one.")
        if not task.gripper:
            return None
        clear = model.qpos0.copy()  # with the objects out of the fingers' way
        clear[self.anatomy.addresses] = ready
        clear[self.object_addresses + 2] += 100 + np.arange(len(self.bodies))
        fingers = {one.actuator: (one.closed, one.open) for one in task.fingers}
        jaws = self.anatomy.jaws(task.gripper, clear, fingers)
        if fingers:  # the model's own positions for them may overlap
            parents = model.body_parentid[model.jnt_bodyid]
            own = model.jnt_qposadr[[self.anatomy.hand in lineage(model, body) for body in parents]]
            self.start[own] = jaws.opened[own]
        for one in lifted:
            if (width := np.ptp(self.extents[one.name], axis=0)[:2].min()) > jaws.width:
                raise InputError(
                    f"{one.name} is {width:.3g} m wide, and the gripper opens by at most {jaws.width:.3g} m. "
                    "Use a smaller object."
                )

        def used(closed: float, opened: float) -> tuple[float, float]:
            return closed, closed + task.opening * (opened - closed)

        followers = {name: used(*ends) for name, ends in fingers.items() if name != task.gripper}
        joint = model.joint(jaws.joint).name
        gripper = Gripper(task.gripper, joint, used(*jaws.targets), used(*jaws.positions), followers)
        for name, (_, opened) in gripper.ends.items():
            self.start_targets[model.actuator_ctrladr[model.actuator(name).id]] = opened
        return gripper if task.opening else None

    def _require_metres(self) -> None:
        task, reach = self.task, self.anatomy.reach
        lengths = {"tolerance": task.tolerance, "noise": task.randomise.noise, "speed": task.speed / 20}
        lengths |= {f"{one.name}'s size": max(one.size) for one in task.object if one.size}
        lengths |= {name: np.abs(own - self.anatomy.base).max() / 10 for name, own in task.regions.items()}
        for name, length in lengths.items():
            if length > reach:
                raise InputError(
                    f"{name} is far too large for an arm that reaches {reach:.2g} m. It seems to be in millimetres "
                    "or centimetres. Give lengths in metres."
                )

    def _require_reach(self, ready: np.ndarray) -> None:
        chain = self.anatomy.chain
        allowed = max(self.task.tolerance, self.size / 2)
        for name, region in self.task.regions.items():
            points = np.array(list(itertools.product(*region.T)))
            gaps = np.linalg.norm(chain.positions(chain.solve(np.tile(ready, (8, 1)), points)) - points, axis=1)
            if gaps.max() > allowed:
                raise InputError(
                    f"{name} is out of reach: {self.task.effector} stays {gaps.max():.3f} m from its corner "
                    f"{points[gaps.argmax()].tolist()}. Move the region, or let `her new` find one."
                )
