"""Lays a task file's task out in its model: where the arm starts, where it may go, and how it grips."""

import dataclasses
import itertools

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.model.anatomy import Anatomy, lineage, names, solid_geoms
from her.arms.model.mjcf import Mjcf
from her.arms.model.resting import hull, table_height
from her.arms.model.shapes import bounds
from her.arms.task.building import build_model
from her.arms.task.goals import Goals, turned, yaws
from her.arms.task.hand import HandShape
from her.arms.task.layout import Gripper, Layout
from her.arms.task.pushing import is_clear
from her.arms.task.task_file import Object, TaskFile
from her.arms.task.things import Things, body_named, with_carriers
from her.errors import InputError

DOWN = np.array([[0.0, 0, -1]])
_SEEDS = 24  # first guesses for inverse kinematics
_CLEARANCE, _MOST_CLEARANCE = 0.2, 0.01  # of a gentle hand above the table: of the objects' height, and in metres
_CARRYING = 1.75  # tolerances above the highest thing in the way
_HIGHEST_OBSTACLE = 0.35  # of the reach; an object must go round a higher one
_HANDLE = 0.7  # its width, as a share of the size that a handle is taken to have
_GRIP_FORCE, _GRIP_WEIGHTS = 10, 10  # by default: newtons, or this many times an object's weight if that is more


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
        self.mjcf, self.written = mjcf, task
        self.model, keyframe, self.start_targets, self.start_activations, self.start, unnamed, _ = build_model(
            mjcf, task
        )
        model = self.model
        self.task = task = with_carriers(task, model, self.start)
        self.anatomy = anatomy = Anatomy(model, task.effector, task.offset)
        slides = model.jnt_type[anatomy.joints] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        self.joint_units = np.where(slides, anatomy.reach, 1)  # what a radian of error counts for
        self.bodies = [model.body(one.name).id for one in task.object]
        self.object_addresses = model.jnt_qposadr[model.body_jntadr[self.bodies]]
        self.things = things = Things(task, anatomy, self.start)
        self.extents = things.extents
        self._require_metres()
        things.find_seats()
        self.places = self._places()
        idle = [one.name for one in task.object if not (one.goal or one.seat)]
        carriers = [name for name in idle if any(seat.carrier == name for seat in things.seats.values())]
        # A container may be far larger than what the hand works on.
        sides = [np.ptp(box, axis=0) for name, box in self.extents.items() if name not in carriers]
        sides += [np.full(3, size) for size in things.sizes[len(self.bodies) :]]
        heights, self.size = [float(own[2]) for own in sides], float(np.max(sides, initial=0))
        self.height = max(heights, default=0) if task.format_version > 1 else self.size
        self.carry_heights = self._carry_heights()

        above = self._above()
        ready = self._ready(above, keyframe)
        self._require_reach(ready)
        if keyframe is None or task.arm_start != "keyframe":
            self.start[anatomy.addresses] = ready
            turns = self.object_addresses[:, None] + np.arange(3, 7)
            self.start[turns] = model.qpos0[turns]  # in which their extents were measured
        self.start_targets[anatomy.controls] = self.start[anatomy.addresses] * anatomy.ratios

        clear = model.qpos0.copy()  # with the objects out of the fingers' way
        clear[anatomy.addresses] = ready
        clear[self.object_addresses + 2] += 100 + np.arange(len(self.bodies))
        fingers = self._gripper(clear)
        gripper = fingers if task.opening else None
        hand = HandShape(anatomy, fingers, clear) if task.gentle or task.grip_force or task.format_version > 1 else None
        grips, depth, wrist = gripper and things.sizes, 0.5 * min(heights, default=0), None
        if hand and grips and (task.gentle or task.grip_force):
            weight = 9.81 * max((model.body(one.name).subtreemass[0] for one in self._lifted), default=0)
            gripper = hand.limit_squeeze(task.grip_force or max(_GRIP_FORCE, _GRIP_WEIGHTS * weight), depth)
        if hand and grips and task.object and task.control == "effector" and task.format_version > 1:
            wrist = hand.wrist(depth, {name: things.grips(name) for name in self.extents})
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
            workspace=self._workspace(above, ready),
            by_joints=task.control == "joints",
            speed=task.speed,
            joint_speed=task.joint_speed,
            period=task.period,
            effector=task.effector,
            objects=[one.name for one in task.object],
            bases={
                one.name: (one.on, float(self.extents[one.on][1, 2] - self.extents[one.name][0, 2]))
                for one in task.object
                if one.on and not things.seats
            },
            staying=[name for name in idle if name not in carriers],
            tolerance=task.tolerance,
            handles=things.handles,
            seats=things.seats,
            scenery=carriers + [one.name for one in task.joint if not one.goal],
            sizes=things.sizes,
            symmetry=things.symmetry(),
            angle_tolerance=task.angle_tolerance,
            gentle=task.gentle,
            wrist=wrist,
            hand=hand.outermost() if hand and task.gentle else [],
            tip=hand.tip((1 - _CLEARANCE) * self.height) if hand and task.gentle else [0, 0],
            floor=self._floor(heights) if task.gentle else None,
            droop=round(hand.droop() / task.randomise.gain[0], 5) if hand and task.gentle else 0,
            keep_out=hand.keep_out(np.concatenate([*self.places.values()])) if hand and task.gentle else [],
            grasps=self._grasps() if task.gentle and (self._lifted or (gripper and things.handles)) else [],
            opening=task.opening,
            table=table_height(model),
            hulls={one.name: hull(model, one.name) for one in task.object},
        )
        self.layout = dataclasses.replace(self.layout, level=self._pushes_level())
        self.goals = Goals(self.layout)
        if self.layout.symmetry and len(self.layout.parts) > 1:
            raise InputError("goal_yaw needs a task in which only that object has a goal. Remove it, or the others.")

    def poses(self, positions: np.ndarray) -> np.ndarray:
        """Of the things [n, things, 7], for positions of the whole model [n, nq]."""
        poses = [positions[:, self.object_addresses[:, None] + np.arange(7)]]
        for name, handle in self.things.handles.items():
            poses.append(handle.poses(positions[:, self.model.joint(name).qposadr[0]])[:, None])
        return np.concatenate(poses, 1)

    def _pushes_level(self) -> bool:
        layout = self.layout
        pushes = layout.floor is not None and not (layout.gripper or layout.by_joints)
        alone = len(layout.things) == len(self.bodies) == 1 and not (self.task.avoid or layout.seats)
        if not (pushes and alone):
            return False
        (box,), places = self.extents.values(), np.concatenate([*self.places.values()])
        return is_clear(self.model, self.start, self.bodies[0], box, places)

    def _above(self) -> np.ndarray:
        """Where the effector is in the ready pose."""
        corners = np.concatenate(list(self.places.values()))
        above = (corners.min(0) + corners.max(0)) / 2
        if self.things.sizes:
            starts = np.concatenate([own for name, own in self.places.items() if name.endswith("start")])
            above[2] = max([starts[:, 2].max() + 1.5 * self.height, *self.carry_heights.values()])
            if self.task.avoid and not self.carry_heights:  # the middle of the work may lie in an obstacle
                above[:2] = starts[:, :2].mean(0)
        return above

    def _workspace(self, above: np.ndarray, ready: np.ndarray) -> list[list[float]]:
        """The effector may get behind an object and above a stack, but not far into the table."""
        task, corners = self.task, np.concatenate(list(self.places.values()))
        low, high, margin = corners.min(0), corners.max(0), 1.5 * self.size + task.tolerance
        top = high[2] + margin + sum(bool(one.on) for one in task.object) * self.size
        if task.format_version > 1:
            drawn_back = 0.6 * self.size + 2.5 * task.tolerance if self.things.seats else 0
            top = max([high[2] + max(1.5 * self.height + task.tolerance, drawn_back), above[2] + task.tolerance])
        first = self.anatomy.chain.positions(np.array([ready, self.start[self.anatomy.addresses]]))
        floor = low[2] - (0.1 * self.size if self.things.sizes else task.tolerance)
        box = np.vstack([[*(low[:2] - margin), floor], [*(high[:2] + margin), top], first])
        return [box.min(0).tolist(), box.max(0).tolist()]

    def _places(self) -> dict[str, np.ndarray]:
        """Points [n, 3] that span where things start and end, by a name for messages."""
        task, things = self.task, self.things
        places = {name: np.array(list(itertools.product(*own.T))) for name, own in task.regions.items()}
        for one in task.joint:
            spans = {f"{one.name}'s start": one.start, f"{one.name}'s goal": one.goal}
            places |= {name: things.path(one.name, span) for name, span in spans.items() if span}
        for _ in things.seats:  # a stack's lower seats come first
            for name, seat in things.seats.items():
                own = places.get(f"{seat.carrier}'s goal", places.get(f"{seat.carrier}'s start", np.zeros((1, 3))))
                yaw = yaws(things.data.body(seat.carrier).xquat) if seat.carrier in self.extents else 0
                places[f"{name}'s goal"] = own + turned(seat.point, yaw)
        return places

    def _carry_heights(self) -> dict[str, float]:
        """For each object that must be lifted over a rim or an obstacle: the height at which it is clear of them."""
        task, things = self.task, self.things
        bottoms = {name: float(box[0, 2]) for name, box in self.extents.items()}
        tops = [self.places[f"{name}'s goal"][:, 2].max() + bottoms[name] + own for name, own in things.depths.items()]
        surface = min((self.places[f"{name}'s start"][:, 2].min() + bottoms[name] for name in bottoms), default=0)
        for name in task.avoid:
            top = bounds(self.model, things.data, things.geoms(name))[1, 2]
            tops += [top] * bool(top - surface < _HIGHEST_OBSTACLE * self.anatomy.reach)
        if not (tops and task.gripper and task.opening):
            return {}
        lifted = (one.name for one in task.object if one.goal or one.seat)
        return {name: round(float(max(tops) - bottoms[name] + _CARRYING * task.tolerance), 4) for name in lifted}

    @property
    def _lifted(self) -> list[Object]:
        rising = (one.name for one in self.task.object if one.goal and one.goal[1][2] > one.start[1][2] + self.height)
        names = {*rising, *self.carry_heights}
        return [one for one in self.task.object if one.seat or one.name in names]

    def _grasps(self) -> list[list[float]]:
        things, grasps = self.things, []
        for box in self.extents.values():
            grasps.append([float(np.ptp(box[:, :2], axis=0).min()), float(box[1, 2] + _CLEARANCE * np.ptp(box[:, 2]))])
        for name, size in zip(things.handles, things.sizes[len(grasps) :], strict=True):
            # The hand passes over low furniture. A handle on higher furniture must be come to from its front.
            geoms = solid_geoms(self.model, self.model.body_rootid[body_named(self.model, name)])
            top = bounds(self.model, things.data, geoms)[1, 2] - things.handles[name].point[2]
            grasps.append([_HANDLE * size, float(np.clip(top, 0, size) + _CLEARANCE * size)])
        return grasps

    def _floor(self, heights: list[float]) -> float | None:
        """A little above the lowest surface that the objects lie on, or else above the table."""
        own = [self.places.get(f"{name}'s {end}") for name in self.extents for end in ("start", "goal")]
        bottoms = np.repeat([box[0, 2] for box in self.extents.values()], 2)
        surfaces = [
            points[:, 2].min() + bottom for points, bottom in zip(own, bottoms, strict=True) if points is not None
        ]
        table = table_height(self.model)
        if not surfaces and table is None:
            return None
        surface = max(min(surfaces, default=-np.inf), -np.inf if table is None else table)
        return float(surface + min(_CLEARANCE * min(heights, default=self.task.tolerance), _MOST_CLEARANCE))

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

    def _gripper(self, clear: np.ndarray) -> Gripper | None:
        """Also sets its first target. A gripper that may not open is only held closed."""
        task, model = self.task, self.model
        lifted = self._lifted
        if lifted and not (task.gripper and task.opening):
            raise InputError(f"{lifted[0].name}'s goal is in the air, so it needs a gripper that opens. Name one.")
        if not task.gripper:
            return None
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
        return gripper

    def _require_metres(self) -> None:
        task, reach = self.task, self.anatomy.reach
        lengths = {"tolerance": task.tolerance, "speed": task.speed / 20}
        lengths |= {"noise": task.randomise.noise, "bias": task.randomise.bias}
        own = zip(task.object, self.things.sizes, strict=False)
        lengths |= {f"{one.name}'s {'mesh' if one.mesh else 'size'}": size for one, size in own if one.size or one.mesh}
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
        for name, points in self.places.items():
            joints = chain.solve(np.tile(ready, (len(points), 1)), points)
            gaps = np.linalg.norm(chain.positions(joints) - points, axis=1)
            if gaps.max() > allowed:
                if name not in self.task.regions:  # a handle, a container or a support
                    raise InputError(
                        f"{name} is out of reach: {self.task.effector} stays {gaps.max():.3f} m from "
                        f"{points[gaps.argmax()].round(3).tolist()}. Move it nearer to the arm in the model."
                    )
                raise InputError(
                    f"{name} is out of reach: {self.task.effector} stays {gaps.max():.3f} m from its corner "
                    f"{points[gaps.argmax()].tolist()}. Move the region, or let `her new` find one."
                )
