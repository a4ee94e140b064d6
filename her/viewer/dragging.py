"""Turns the mouse's motion into moves of a goal or an object, in the ways that the task allows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from her.robots.marks import Mark
from her.viewer.play import Play
from her.viewer.simulation import is_free, posed

MODIFIERS = (None, "shift", "cmd/ctrl")  # to slide, to lift and to turn
THIN = 0.003  # metres: a region that is no thicker is flat
_TURN = 3 * np.pi  # radians, for a drag across the whole picture
_OVERLAP = 0.2  # of its radius: an object is put no deeper than this into anything


class Pointer(NamedTuple):
    eye: np.ndarray  # the camera's position
    point: np.ndarray  # any point under the pointer
    screen: np.ndarray  # from (0, 0) at the top left to (1, 1)


class Drag:
    """Of a goal's mark, by its name, or of an object, by its body. `grabbed` points at where it was taken."""

    def __init__(self, play: Play, held: str | int, grabbed: Pointer, modifier: str | None) -> None:
        self._play, self._held, self._grabbed = play, held, grabbed
        frame = play.frames[-1]
        if isinstance(held, str):
            mark = next(mark for mark in frame.marks if mark.name == held)
            pose, ways = (mark.position, mark.orientation), mark.handle
            bounds = goal_bounds(mark, frame.marks)
        else:
            pose, ways = (frame.positions[held], frame.orientations[held]), "pose"
            bounds = object_bounds(pose[0], frame.marks)
        self._position, self._turn = np.array(pose[0], float), Rotation.from_quat(pose[1], scalar_first=True)
        self._low, self._high = bounds
        self._lifts = modifier == "shift"
        self._turns = ways == "orientation" or (modifier == "cmd/ctrl" and ways == "pose")
        self._tilts = ways == "orientation"
        self._put = self._keep(play.data)

    def to(self, pointer: Pointer) -> Callable[[], object]:
        """What puts it under the pointer, each time that it is called."""
        position, turn = self._position, self._turn
        ray = pointer.point - pointer.eye
        level = (self._grabbed.point - pointer.eye) * [1, 1, 0]
        level /= np.linalg.norm(level) or 1
        if self._turns:
            across, down = _TURN * (pointer.screen - self._grabbed.screen)
            tilt = Rotation.from_rotvec(np.cross(level, [0, 0, 1]) * down * self._tilts)
            turn = Rotation.from_rotvec([0, 0, across]) * tilt * turn
        else:
            normal = level if self._lifts else np.array([0, 0, 1])
            reach = (self._grabbed.point - pointer.eye) @ normal / ((ray @ normal) or np.inf)
            if reach <= 0:  # the pointer is beyond the horizon
                return self._put
            shift = (pointer.eye + reach * ray - self._grabbed.point) * ([0, 0, 1] if self._lifts else [1, 1, 0])
            position = position + shift
        quaternion = turn.as_quat(scalar_first=True)
        if isinstance(self._held, str):
            position = position.clip(self._low, self._high)
            self._put = functools.partial(self._play.subject.move_goal, self._held, position, quaternion)
        elif (moved := self._moved(position, quaternion)) is not None:
            self._put = self._keep(moved)
        return self._put

    def _joints(self) -> list[int]:
        model = self._play.data.model
        return [joint for joint in self._play.subject.movable_joints() if model.jnt_bodyid[joint] == self._held]

    def _keep(self, source: Any) -> Callable[[], object]:
        """What holds the object still, where it is in `source`."""
        values = {joint: source.joint(joint).qpos.copy() for joint in self._joints()}

        def put() -> None:
            for joint, value in values.items():
                own = self._play.data.joint(joint)
                own.qpos, own.qvel = value, 0

        return put

    def _moved(self, position: np.ndarray, quaternion: np.ndarray) -> Any:
        """Scratch data with the object as near to this pose as its joints let it be, unless something is there."""
        data, body = posed(self._play.data), self._held
        model = data.model
        grip = self._grabbed.point - self._position
        for joint in self._joints():
            own = data.joint(joint)
            if is_free(model, joint):
                own.qpos = [*position.clip(self._low, self._high), *quaternion]
                continue
            now = data.xpos[body] + data.xmat[body].reshape(3, 3) @ self._turn.inv().apply(grip)
            if int(model.jnt_type[joint]) == int(mujoco.mjtJoint.mjJNT_SLIDE):
                own.qpos += own.xaxis @ (position + grip - now)
            else:
                old, new = (np.cross(own.xaxis, point - own.xanchor) for point in (now, position + grip))
                own.qpos += np.arctan2(own.xaxis @ np.cross(old, new), old @ new)
            own.qpos = own.qpos.clip(*model.jnt_range[joint]) if model.jnt_limited[joint] else own.qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        ours = model.geom_bodyid == body
        deep = data.contact.dist < -_OVERLAP * model.geom_rbound[ours].max(initial=0)
        return None if ours[data.contact.geom[deep]].any() else data


def goal_bounds(goal: Mark, marks: Sequence[Mark]) -> tuple[np.ndarray, np.ndarray]:
    """A goal stays in the regions that it lies in."""
    regions = [mark for mark in marks if mark.role == "region"]
    place = np.array(goal.position)
    return _around(
        [one for one in regions if (abs(place - one.position) <= np.divide(one.size, 2) + THIN).all()], place
    )


def object_bounds(place: Any, marks: Sequence[Mark]) -> tuple[np.ndarray, np.ndarray]:
    """An object stays among the regions, the containers and the goals, if there are any regions."""
    boxes = [mark for mark in marks if mark.role in ("start", "region", "container")]
    goals = [Mark(mark.name, mark.role, mark.position) for mark in marks if mark.role == "goal"]
    return _around(boxes and boxes + goals, place)


def _around(boxes: Sequence[Mark], place: Any) -> tuple[np.ndarray, np.ndarray]:
    """The corners of the box that holds these and the place. With no boxes, there are no bounds."""
    if not boxes:
        return np.full(3, -np.inf), np.full(3, np.inf)
    corners = np.array([np.add(box.position, np.multiply(box.size, side)) for box in boxes for side in (-0.5, 0.5)])
    low, high = corners.min(0), corners.max(0)
    flat = high - low <= THIN
    return np.where(flat, place, np.minimum(low, place)), np.where(flat, place, np.maximum(high, place))
