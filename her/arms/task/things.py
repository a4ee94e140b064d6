"""Measures what a task's arm works on: its objects, its handles, the seats that they go to, and its obstacles."""

from typing import Any

import mujoco
import numpy as np

from her.arms.model.anatomy import BALL, FREE, Anatomy, extent, free_bodies, lineage, names, require_name, solid_geoms
from her.arms.model.shapes import Shape, bounds
from her.arms.task.goals import turned, yaws
from her.arms.task.layout import Handle, Seat
from her.arms.task.task_file import Joint, Object, TaskFile
from her.errors import InputError

_WAYS = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_LEVEL = 0.3  # of an object's height: on a support, it may seem to be this much too high or too low
_APART = 1.8  # sizes between objects that share a seat, which leaves room for a finger


def with_carriers(task: TaskFile, model: Any, start: np.ndarray) -> TaskFile:
    """A free body of the model that is a seat must be tracked too. Unless it is listed, it starts where it is."""
    objects = {one.name: one for one in task.object}
    for name in filter(None, (one.seat for one in task.object)):
        root = model.body(model.body_rootid[body_named(model, name)])
        if root.name in free_bodies(model) and root.name not in objects:
            place = tuple(start[model.jnt_qposadr[root.jntadr[0]] :][:3].tolist())
            objects[root.name] = Object(name=root.name, start=(place, place))
    return task.model_copy(update={"object": tuple(objects.values())})


def body_named(model: Any, name: str) -> int:
    """A joint's name stands for its body."""
    if name not in names(model, "body") and (joint := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, name)) >= 0:
        return int(model.jnt_bodyid[joint])
    require_name(name, names(model, "body")[1:], "body")
    return model.body(name).id


class Things:
    def __init__(self, task: TaskFile, anatomy: Anatomy, start: np.ndarray) -> None:
        """`start` has the positions of the whole model."""
        self._task, self._anatomy = task, anatomy
        self._model = model = anatomy.model
        self.data = data = mujoco.MjData(model)
        data.qpos = start
        for one in task.object:  # in the tilt that the model gives it
            data.joint(model.body(one.name).jntadr[0]).qpos = model.qpos0[
                model.jnt_qposadr[model.body(one.name).jntadr[0]] :
            ][:7]
        mujoco.mj_kinematics(model, data)
        self.extents = {one.name: extent(model, one.name) for one in task.object}
        if task.format_version > 1:  # the box around a mesh's own box is too large
            self.extents = {name: bounds(model, data, self.geoms(name)) - data.body(name).xpos for name in self.extents}
        self.handles = {one.name: self._handle(one) for one in task.joint}
        self.sizes = [float(np.ptp(box, axis=0).max()) for box in self.extents.values()]
        self.sizes += [float(np.clip(0.07 * anatomy.reach, 0.02, 0.05))] * len(self.handles)
        self.obstacles = np.concatenate([np.arange(0), *map(self._obstacle, task.avoid)])
        self.seats: dict[str, Seat] = {}
        self.depths: dict[str, float] = {}  # of each seat, from its rim to its floor

    def geoms(self, name: str) -> np.ndarray:
        geoms = solid_geoms(self._model, body_named(self._model, name))
        if not len(geoms):
            raise InputError(f"The body {name} has no geom that collides, so nothing can touch it. Give it one.")
        return geoms

    def shape(self, name: str) -> Shape:
        return Shape(self._model, self.data, self.geoms(name))

    def symmetry(self) -> int:
        """Of the object whose goal has a yaw. It is 0 if there is none, or if that is round."""
        posed = (one.name for one in self._task.object if one.goal_yaw)
        return max((self.shape(name).symmetry(self.data.body(name).xpos) for name in posed), default=0)

    def grips(self, name: str) -> list[list[float]]:
        """In the object's own frame."""
        return (self.shape(name).grips() @ self.data.body(name).xmat.reshape(3, 3)).round(4).tolist()

    def path(self, name: str, span: tuple[float, float]) -> np.ndarray:
        """Points [n, 3] on a handle's way."""
        return self.handles[name].poses(np.linspace(*span, 8))[:, :3]

    def find_seats(self) -> None:
        objects = self._task.object if self._task.format_version > 1 else ()
        for name in dict.fromkeys(one.seat for one in objects if one.seat):
            own = [one for one in objects if one.seat == name]
            carrier, pose = self._carrier(name)
            inside = bool(own[0].inside)
            if not (room := self.shape(name).hollow() if inside else self.shape(name).top()):
                raise InputError(
                    f"{own[0].name} cannot go inside {name}, which has no hollow with walls all round and an open top. "
                    f'Build it of a floor and walls, or write on = "{name}".'
                )
            # Several objects stand in a row along the longer side.
            across = room.cells[:, :2] - room.cells[:, :2].mean(0)
            along = turned([1, 0, 0], yaws(pose[3:]) + np.array([0, np.pi / 2]))[:, :2]
            along = along[np.ptp(across @ along.T, axis=0).argmax()]
            apart = min(np.ptp(across @ along) / len(own), _APART * max(np.ptp(self.extents[one.name]) for one in own))
            for place, one in enumerate(own):
                spot, box = room.middle + (place - (len(own) - 1) / 2) * apart * along, self.extents[one.name]
                gaps, height = np.linalg.norm(room.cells[:, :2] - spot, axis=1), float(np.ptp(box[:, 2]))
                floor = room.cells[gaps <= gaps.min() + np.ptp(box[:, :2], axis=0).min() / 4, 2].max()
                self.depths[one.name] = depth = room.rim - floor
                headroom = max(min(self._task.tolerance, depth / 3), depth - height / 2) if inside else _LEVEL * height
                point = turned(np.append(spot, floor - box[0, 2]) - pose[:3], -yaws(pose[3:]))
                radii = room.radii(spot, _WAYS + yaws(pose[3:]))
                self.seats[one.name] = Seat(carrier, point.round(5).tolist(), radii.round(5).tolist(), float(headroom))

    def _carrier(self, name: str) -> tuple[str | None, np.ndarray]:
        """The object or the joint that a body moves with, and its present pose."""
        model, data = self._model, self.data
        moving = [
            model.joint(one)
            for one in range(model.njnt)
            if model.jnt_bodyid[one] in lineage(model, body_named(model, name))
        ]
        if not moving:
            return None, np.eye(7)[3]
        if len(moving) == 1 and moving[0].type[0] == FREE:
            return model.body(moving[0].bodyid[0]).name, data.joint(moving[0].id).qpos
        if (joint := moving[-1].name) not in self.handles:
            raise InputError(f"{name} moves with the joint {joint}. List that as a [[joint]], or name another body.")
        return joint, self.handles[joint].poses(data.joint(joint).qpos)[0]

    def _handle(self, one: Joint) -> Handle:
        model, data, anatomy = self._model, self.data, self._anatomy
        joints = [model.joint(index) for index in range(model.njnt) if model.jnt_type[index] not in (FREE, BALL)]
        first = model.jnt_bodyid[anatomy.joints[0]]
        require_name(
            one.name, [own.name for own in joints if first not in lineage(model, own.bodyid[0])], "joint of the scene"
        )
        require_name(one.handle, names(model, "site") + names(model, "body"), "site or body")
        joint, is_site = model.joint(one.name), one.handle in names(model, "site")
        body = model.site(one.handle).bodyid[0] if is_site else model.body(one.handle).id
        movers = [model.joint(own).name for own in range(model.njnt) if model.jnt_bodyid[own] in lineage(model, body)]
        if movers != [one.name]:
            raise InputError(
                f"The handle {one.handle} must move with {one.name} alone, but it moves with "
                f"{', '.join(movers) or 'no joint'}. Name a site or a body on the moving part."
            )
        hinge = joint.type[0] == int(mujoco.mjtJoint.mjJNT_HINGE)
        low, high = joint.range.tolist() if joint.limited[0] else (-2 * np.pi, 2 * np.pi)
        for key, span in (("start", one.start), ("goal", one.goal or one.start)):
            if span[0] < low - 2e-3 or span[1] > high + 2e-3:
                unit = "radians, not degrees" if hinge else "metres"
                raise InputError(
                    f"{one.name}'s {key} of {list(span)} passes its range of {low:.3g} to {high:.3g}. Give {unit}."
                )
        own = data.joint(one.name)
        point = (data.site if is_site else data.body)(one.handle).xpos.tolist()
        rail = own.xaxis.tolist(), own.xanchor.tolist() if hinge else None, [low, high]
        handle = Handle(Handle(point, *rail).poses(-own.qpos)[0, :3].tolist(), *rail)
        if (
            one.goal
            and np.ptp(
                handle.poses(np.linspace(min(one.start + one.goal), max(one.start + one.goal), 8))[:, :3], axis=0
            ).max()
            < self._task.tolerance
        ):
            raise InputError(
                f"{one.handle} moves by less than the tolerance between {one.name}'s start and its goal. Name a handle "
                "further from the hinge, widen the ranges, or lower the tolerance."
            )
        return handle

    def _obstacle(self, name: str) -> np.ndarray:
        model, geoms = self._model, self.geoms(name)
        worked = [self._anatomy.hand, *(model.body(one.name).id for one in self._task.object)]
        if any(body_named(model, name) in lineage(model, body) for body in worked):
            raise InputError(f"avoid names {name}, which is part of the arm or an object to move. Take it out.")
        return geoms
