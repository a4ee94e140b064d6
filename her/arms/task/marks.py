"""The marks of a task file, and their picture."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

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
    for name, goal in zip(layout.objects or [layout.effector], simulator.goals[0].reshape(-1, 3).tolist(), strict=True):
        body = scene.model.body(name).id if layout.objects else None
        yield Mark(f"{name}'s goal", "goal", goal, [scene.task.tolerance / 2] * 3, body=body, handle="position")
        yield Mark(f"{name}'s tolerance", "tolerance", goal, [2 * scene.task.tolerance] * 3)
    yield Mark(
        "the effector", "effector", simulator.effectors(np.arange(1))[0].tolist(), [0.015 * scene.anatomy.reach] * 3
    )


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
