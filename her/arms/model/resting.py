"""What objects rest on, and in which tilts they can."""

import itertools
from typing import Any

import mujoco
import numpy as np

from her.arms.model.anatomy import solid_geoms

_GEOM = mujoco.mjtGeom
_TURNS = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_CIRCLE = np.stack([np.cos(_TURNS), np.sin(_TURNS), 0 * _TURNS], 1)
_TILTS = np.radians([0, 5, 10, 15])  # a tracker may be wrong by all but the last
_LEVEL = 0.01  # a fall by less than this share of an object's height may come from its hull's facets
_MESH_DIRECTIONS = 200


def table_height(model: Any) -> float | None:
    """Of the highest level plane in the world, if there is one."""
    level = np.abs(model.geom_quat[:, 1:3]).max(1) < 1e-6
    solid = model.geom_contype | model.geom_conaffinity > 0
    planes = (model.geom_type == int(_GEOM.mjGEOM_PLANE)) & (model.geom_bodyid == 0) & level & solid
    return float(model.geom_pos[planes, 2].max()) if planes.any() else None


def hull(model: Any, name: str) -> list[list[float]]:
    """Balls (x, y, z, radius) that span a free body's convex hull, from its centre of mass and along its own axes."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    body = data.body(name)
    balls = []
    for geom in solid_geoms(model, body.id):
        points, radius = outline(model, geom)
        points = data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T - body.subtree_com
        balls += [[*point, radius] for point in points @ body.xmat.reshape(3, 3)]
    every = np.array(balls)
    if len(every) > _MESH_DIRECTIONS:  # a policy carries these, so keep only the outermost
        directions = np.random.default_rng(0).normal(size=(_MESH_DIRECTIONS, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        every = every[np.unique((directions @ every[:, :3].T + every[:, 3]).argmax(1))]
    return every.round(5).tolist()


def can_rest(balls: Any, quat: np.ndarray) -> bool:
    """Whether a hull on a level surface is near a tilt from which its centre of mass cannot fall."""
    balls, rotation = np.array(balls), np.empty(9)
    mujoco.mju_quat2Mat(rotation, quat)
    downs = np.sin(_TILTS)[:, None, None] * _CIRCLE - np.cos(_TILTS)[:, None, None] * [0, 0, 1]
    heights = (downs @ rotation.reshape(3, 3) @ balls[:, :3].T + balls[:, 3]).max(2).min(1)
    return bool(heights[-1] > (1 - _LEVEL) * heights[:-1].min())


def outline(model: Any, geom: int) -> tuple[np.ndarray, float]:
    """Points in the geom's frame, and the radius that it has around them."""
    kind, size = _GEOM(model.geom_type[geom]), model.geom_size[geom]
    ends = np.array([[0, 0, -size[1]], [0, 0, size[1]]])
    if kind == _GEOM.mjGEOM_BOX:
        return np.array(list(itertools.product((-1, 1), repeat=3))) * size, 0
    if kind == _GEOM.mjGEOM_CAPSULE:
        return ends, size[0]
    if kind == _GEOM.mjGEOM_CYLINDER:
        return (ends[:, None] + size[0] * _CIRCLE).reshape(-1, 3), 0
    if kind == _GEOM.mjGEOM_MESH:
        mesh = model.mesh(model.geom_dataid[geom])
        return model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]], 0
    return np.zeros((1, 3)), model.geom_rbound[geom]  # as a ball, which rests in any tilt
