"""The marks of a task file, and their picture."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from her.arms.model.shapes import bounds
from her.arms.task.goals import turned, yaws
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
        handle: Any = None if name in layout.seats else "pose" if layout.symmetry else "position"
        if name in layout.objects:
            body, turn = model.body(name).id, model.body(name).quat.copy()
            turn_by(turn, (goal[-1] if layout.symmetry else yaws(poses[layout.things.index(name), 3:])) - yaws(turn))
        yield Mark(
            f"{name}'s goal", "goal", place, [task.tolerance] * 3, body=body, orientation=turn.tolist(), handle=handle
        )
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


def move_goal(simulator: ArmSimulator, mark: str, position: np.ndarray, orientation: np.ndarray) -> None:
    """A handle's goal goes to the nearest place on its way."""
    layout, name = simulator.scene.layout, mark.removesuffix("'s goal")
    goal = simulator.scene.goals.split(simulator.goals[0])[layout.parts.index(name)]
    if handle := layout.handles.get(name):
        way = handle.poses(np.linspace(*handle.limits, 200))[:, :3]
        position = way[np.linalg.norm(way - position, axis=1).argmin()]
    goal[:3] = position
    if layout.symmetry:
        goal[-1] = yaws(orientation)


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
