"""The marks of a task file, and their picture."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from her.arms.model.shapes import bounds
from her.arms.task.goals import turned, yaws
from her.arms.task.layout import Handle
from her.arms.task.placing import turn_by
from her.arms.task.simulator import ArmSimulator
from her.robots.marks import COLOURS, Mark

_THINNEST = 0.002  # metres, so that a flat region shows


def marks_of(simulator: ArmSimulator) -> Iterator[Mark]:
    """Of its first copy."""
    scene, layout = simulator.scene, simulator.scene.layout
    for name, (low, high) in scene.task.regions.items():
        sides = np.maximum(high - low, _THINNEST).tolist()
        role: Any = "start" if name.endswith("start") else "region"
        yield Mark(f"{name} region", role, ((low + high) / 2).tolist(), sides, "box")
    model, task, data = scene.model, scene.task, simulator.copies[0].data
    (poses,) = simulator.poses(np.arange(1))
    for name, goal in zip(layout.parts, scene.goals.split(simulator.goals[0]), strict=True):
        place, turn, body = goal[:3].tolist(), np.eye(4)[0], None
        handle: Any = None if name in layout.seats | layout.bases else "pose" if layout.symmetry else "position"
        if name in layout.objects:
            body, turn = model.body(name).id, model.body(name).quat.copy()
            turn_by(turn, (goal[-1] if layout.symmetry else yaws(poses[layout.things.index(name), 3:])) - yaws(turn))
        yield Mark(
            f"{name}'s goal", "goal", place, [task.tolerance] * 3, body=body, orientation=turn.tolist(), handle=handle
        )
        if name in layout.handles:
            yield _joint_ghost(simulator, name, goal[:3])
        if seat := layout.seats.get(name):
            yaw = yaws(poses[layout.things.index(seat.carrier), 3:]) if seat.carrier else 0
            east, north, west, south = seat.radii[:: len(seat.radii) // 4]
            height = max(scene.things.depths[name], _THINNEST)
            middle = place + turned(
                [(east - west) / 2, (north - south) / 2, scene.extents[name][0, 2] + height / 2], yaw
            )
            look: Any = [east + west, north + south, height], "box", None, [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
            yield Mark(f"{name}'s room", "container", middle.tolist(), *look)
        else:
            yield Mark(f"{name}'s tolerance", "tolerance", place, [2 * task.tolerance] * 3)
    (effector,) = simulator.effectors(np.arange(1))
    for name in task.avoid:
        low, high = bounds(model, data, scene.things.geoms(name))
        yield Mark(
            f"{name}, to avoid", "obstacle", ((low + high) / 2).tolist(), (high - low + _THINNEST).tolist(), "box"
        )
    yield Mark("the effector", "effector", effector.tolist(), [0.015 * scene.anatomy.reach] * 3)


def _joint_ghost(simulator: ArmSimulator, name: str, goal: np.ndarray) -> Mark:
    """The body that the joint moves, faintly, where it is when its handle is at the goal."""
    data, handle = simulator.copies[0].data, simulator.scene.layout.handles[name]
    mujoco.mj_kinematics(simulator.model, data)
    joint, body = data.joint(name), data.body(simulator.model.joint(name).bodyid[0])
    change = (_nearest_value(handle, goal) - joint.qpos[0]) * joint.xaxis
    turn = Rotation.from_rotvec(change * (handle.anchor is not None))
    place = joint.xanchor + turn.apply(body.xpos - joint.xanchor) + change * (handle.anchor is None)
    quat = (turn * Rotation.from_quat(body.xquat, scalar_first=True)).as_quat(scalar_first=True)
    return Mark(f"{name} at its goal", "tolerance", place.tolist(), body=body.id, orientation=quat.tolist())


def _nearest_value(handle: Handle, place: np.ndarray) -> float:
    """Of its joint."""
    values = np.linspace(handle.limits[0], handle.limits[1], 200)
    return values[np.linalg.norm(handle.poses(values)[:, :3] - place, axis=1).argmin()]


def move_goal(simulator: ArmSimulator, mark: str, position: np.ndarray, orientation: np.ndarray) -> None:
    """A handle's goal goes to the nearest place on its way."""
    layout, name = simulator.scene.layout, mark.removesuffix("'s goal")
    goal = simulator.scene.goals.split(simulator.goals[0])[layout.parts.index(name)]
    if handle := layout.handles.get(name):
        position = handle.poses(np.array([_nearest_value(handle, position)]))[0, :3]
    goal[:3] = position
    if layout.symmetry:
        goal[-1] = yaws(orientation)
    goals = dict(zip(layout.parts, simulator.scene.goals.split(simulator.goals[0]), strict=True))
    for top, (base, height) in [*layout.bases.items()] * len(layout.bases):  # a stack moves with its base
        goals[top][:3] = goals[base][:3] + np.array([0, 0, height])


def at_goal(simulator: ArmSimulator) -> bool:
    """The verdict on its first copy without a step, as after a user has moved something. Goals follow their seats."""
    own, first = simulator.scene.goals, np.arange(1)
    poses = simulator.poses(first)
    simulator.goals[first] = goals = own.followed(simulator.goals[first], poses)
    true = own.settled(own.achieved(poses, simulator.effectors(first)), poses)
    holding = [simulator.holding(0)] if own.lets_go or own.layout.bases else None
    return bool(own.met(true, goals, own.seat_yaws(poses), holding)[0] and not simulator.touched[0])


def draw(picture: Any, model: Any, mark: Mark) -> None:
    """Adds the mark to an `MjvScene`."""
    kind = mujoco.mjtGeom.mjGEOM_BOX if mark.shape == "box" else mujoco.mjtGeom.mjGEOM_SPHERE
    shapes = [(int(kind), np.array(mark.size) / 2, np.zeros(3), np.eye(4)[0], -1)]
    if mark.body is not None:
        geoms = map(model.geom, np.flatnonzero((model.geom_bodyid == mark.body) & (model.geom_group < 3)))
        shapes = [(int(one.type[0]), one.size, one.pos, one.quat, int(one.dataid[0])) for one in geoms]
    frame = np.array(mark.position, float), np.array(mark.orientation, float)
    for kind, size, *pose, mesh in shapes[: picture.maxgeom - picture.ngeom]:
        position, quat, axes = np.empty(3), np.empty(4), np.empty(9)
        mujoco.mju_mulPose(position, quat, *frame, *pose)
        mujoco.mju_quat2Mat(axes, quat)
        geom = picture.geoms[picture.ngeom]
        mujoco.mjv_initGeom(geom, kind, size, position, axes, np.array(COLOURS[mark.role], np.float32))
        geom.dataid = 2 * mesh if mesh >= 0 else -1  # the odd numbers are the meshes' hulls
        picture.ngeom += 1
