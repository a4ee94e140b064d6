"""Makes a model's contacts fit for grasping.

MuJoCo's default contacts are so soft that a servo closes its fingers through a light object. It also replaces each mesh
by its convex hull, which turns a curved finger into a wedge that squeezes the object out.
"""

import itertools
from typing import Any

import mujoco
import numpy as np
from scipy.spatial import ConvexHull

from her.arms.model.anatomy import Anatomy, solid_geoms
from her.arms.model.servos import PLAIN

_CUTS = (0, 0.12, 0.25, 0.45, 1)  # as shares of a mesh's length, from the fingertips
_CONTACT_FIELDS = ("contype", "conaffinity", "condim", "friction", "solref", "solimp", "priority", "margin", "gap")
_MOST_HULL_VERTICES = 32


def firm_up(spec: Any, anatomy: Anatomy, objects: list[str]) -> None:
    """`anatomy` is of this spec, as it was last compiled."""
    model = anatomy.model
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = max(spec.option.impratio, 10)
    geoms = {geom.id: geom for geom in spec.geoms}
    hand = anatomy.hand
    for body in (hand, *(model.body(name).id for name in objects)):
        for number in solid_geoms(model, body).tolist():
            geoms[number].solref, geoms[number].solimp = [2 * spec.option.timestep, 1], [0.95, 0.99, 0.001, 0.5, 2]

    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    direction = anatomy.chain.linearised(model.qpos0[None, anatomy.addresses])[1][0] @ anatomy.tool_direction()
    for number in solid_geoms(model, hand).tolist():
        if model.geom_type[number] != int(mujoco.mjtGeom.mjGEOM_MESH):
            continue
        mesh, geom = model.mesh(model.geom_dataid[number]), geoms[number]
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(float)
        faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
        slices = _slices(vertices, faces, data.geom_xmat[number].reshape(3, 3).T @ direction)
        if sum(ConvexHull(one).volume for one in slices) > 0.85 * ConvexHull(vertices).volume:
            continue  # it is nearly convex
        for index, points in enumerate(slices):
            name = f"slice {index} of geom {number}"
            spec.add_mesh(PLAIN.default, name=name, uservert=points.ravel(), maxhullvert=_MOST_HULL_VERTICES)
            pose = {"pos": model.geom_pos[number], "quat": model.geom_quat[number]}
            piece = geom.parent.add_geom(
                PLAIN.default, type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, density=0, group=3, **pose
            )
            for field in _CONTACT_FIELDS:
                setattr(piece, field, getattr(geom, field))
        geom.contype = geom.conaffinity = 0


def _slices(vertices: np.ndarray, faces: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
    """The corners of the convex hull of each slab across `direction`."""
    depths = -vertices @ direction
    depths = (depths - depths.min()) / np.ptp(depths)
    start, end = np.concatenate([faces[:, :2], faces[:, 1:], faces[:, ::2]]).T

    def section(cut: float) -> np.ndarray:
        crossing = (depths[start] - cut) * (depths[end] - cut) < 0
        first, second = start[crossing], end[crossing]
        shares = (cut - depths[first]) / (depths[second] - depths[first])
        return vertices[first] + shares[:, None] * (vertices[second] - vertices[first])

    slabs = (
        np.concatenate([vertices[(near <= depths) & (depths <= far)], section(near), section(far)])
        for near, far in itertools.pairwise(_CUTS)
    )
    return [points[ConvexHull(points, qhull_options="QJ").vertices] for points in slabs if len(points) > 3]
