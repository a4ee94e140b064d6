"""Reads from a MuJoCo model what a policy needs to place a hand's fingers by itself."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.inputs.contacts import Contacts


def contacts(model: Any, points: Sequence[tuple[int, np.ndarray]], geom: Any) -> Contacts:
    """Each point is a body's number and a place in that body. The observation must begin with the hinges' angles."""
    chains = [_ancestry(model, body) for body, _ in points]
    depth = max(map(len, chains))
    hinges = np.zeros((depth, len(points), 3, 4, 4), np.float32)
    hinges[:, :, 0] = np.eye(4)  # a short chain ends with transforms that do nothing
    columns = np.zeros((depth, len(points)), np.int64)
    for point, chain in enumerate(chains):
        for link, (column, terms) in enumerate(chain):
            columns[link, point], hinges[link, point] = column, terms
    places = np.array([[*place, 1] for _, place in points], np.float32)[:, :, None]
    return Contacts(places, hinges, columns.tolist(), *_rounded_box(geom))


def _ancestry(model: Any, body: int) -> list[tuple[int, np.ndarray]]:
    """The column and the three terms of each hinge, from this body to the world."""
    chain: list[tuple[int, np.ndarray]] = []
    while body:
        frame, rotation = np.eye(4), np.empty(9)
        mujoco.mju_quat2Mat(rotation, model.body_quat[body])
        frame[:3, :3], frame[:3, 3] = rotation.reshape(3, 3), model.body_pos[body]
        for joint in reversed(np.flatnonzero(model.jnt_bodyid == body)):
            chain.append((model.jnt_qposadr[joint], _rodrigues(model.jnt_axis[joint])))
        chain[-1] = chain[-1][0], frame @ chain[-1][1]
        body = model.body_parentid[body]
    return chain


def _rodrigues(axis: np.ndarray) -> np.ndarray:
    """A turn about an axis through the body's origin: its constant, cosine and sine terms."""
    terms = np.zeros((3, 4, 4))
    terms[:, :3, :3] = np.outer(axis, axis), np.eye(3) - np.outer(axis, axis), np.cross(np.eye(3), axis)
    terms[0, 3, 3] = 1
    return terms


def _rounded_box(geom: Any) -> tuple[np.ndarray, float]:
    """Exact for a box and a capsule. An ellipsoid is taken for the capsule around it."""
    size = geom.size.astype(np.float32)
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_BOX:
        return size, 0.0
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_CAPSULE:
        return np.array([0, 0, size[1]], np.float32), float(size[0])
    return size - size.min(), float(size.min())
