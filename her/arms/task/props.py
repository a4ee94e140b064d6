"""The table and the objects that a task file adds to its model."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from her.arms.model.anatomy import lineage
from her.arms.model.convex import convex_pieces
from her.arms.model.mjcf import Mjcf, compiled
from her.arms.task.task_file import Object, TaskFile
from her.errors import InputError
from her.formats import limits, storage

_GEOM = mujoco.mjtGeom
_DENSITY = 700  # of wood
_COLOURS = [(0.85, 0.3, 0.2), (0.2, 0.5, 0.85), (0.3, 0.7, 0.3), (0.9, 0.75, 0.2)]
_WALL = 0.03  # of a bin's longest edge
_ROLLING = [1, 0.005, 0.0005]  # frictions; with MuJoCo's own, a ball never stops


def mesh_file(number: int, one: Object) -> str:
    """What an object's mesh is called among the model's assets, and in a run's folder."""
    return f"object-{number}{Path(one.mesh or '').suffix.lower()}"


def with_meshes(mjcf: Mjcf, objects: Sequence[Object], folder: Path) -> Mjcf:
    meshes = {}
    for number, one in enumerate(objects):
        if one.mesh:
            path = folder / Path(one.mesh.replace("\\", "/")).expanduser()
            if path.suffix.lower() not in (".stl", ".obj"):
                raise InputError(f"{one.name}'s mesh must be a binary STL or an OBJ file, not {path.name}. Convert it.")
            try:
                meshes[mesh_file(number, one)] = storage.read_bytes(path, limits.MODEL_BYTES, "mesh")
            except OSError as error:
                raise InputError(f"Cannot read {one.name}'s mesh {path}: {error.strerror}. Check the path.") from error
    return Mjcf(mjcf.xml, mjcf.assets | meshes)


def add_props(spec: Any, task: TaskFile, assets: dict[str, bytes]) -> list[Any]:
    """Returns their geoms. They come from a model of their own, so that the user's defaults do not apply to them."""
    props = mujoco.MjSpec()
    props.assets = assets  # MuJoCo warns unless both models have these
    geoms, named = [], []
    if task.table is not None:
        drawn = max([1, *(np.abs(region[:, :2]).max() + 0.3 for region in task.regions.values())])
        look: dict[str, Any] = {"size": [drawn, drawn, 0.1], "rgba": [0.75, 0.72, 0.66, 1]}
        geoms.append(props.worldbody.add_geom(type=_GEOM.mjGEOM_PLANE, pos=[0, 0, task.table], **look))
        if not spec.lights:
            props.worldbody.add_light(pos=[0, 0, task.table + 3], dir=[0, 0, -1])
    for number, (one, colour) in enumerate(zip(task.object, itertools.cycle(_COLOURS))):
        if not (one.size or one.mesh):
            continue
        if spec.body(one.name):
            raise InputError(f"The model already has a body named {one.name}. Leave out its size, or rename it.")
        body = props.worldbody.add_body(pos=np.mean(one.start, 0))
        named += [(body, one.name), (body.add_freejoint(), "" if spec.joint(one.name) else one.name)]
        look = {"density": _DENSITY, "rgba": [*colour, 1]}
        if one.size and one.shape == "bin":
            geoms += [body.add_geom(type=_GEOM.mjGEOM_BOX, **own, **look) for own in _bin(np.array(one.size) / 2)]
            continue
        if one.size:
            size = np.array(one.size)[[0, 2, 2] if one.shape == "cylinder" else [0, 1, 2]] / 2
            look |= {"condim": 6, "friction": _ROLLING} if one.shape == "sphere" else {}
            geoms.append(body.add_geom(type=getattr(_GEOM, f"mjGEOM_{one.shape.upper()}"), size=size, **look))
            continue
        vertices, faces, pieces = _measured(assets[file := mesh_file(number, one)], file, one.mesh)
        props.add_mesh(name=file, uservert=vertices.ravel(), userface=faces.ravel())
        body.add_geom(type=_GEOM.mjGEOM_MESH, meshname=file, contype=0, conaffinity=0, **look | {"density": 0})
        for index, corners in enumerate(pieces):
            props.add_mesh(name=f"{file} {index}", uservert=corners.ravel())
            geoms.append(body.add_geom(type=_GEOM.mjGEOM_MESH, meshname=f"{file} {index}", group=3, **look))
    spec.attach(props, prefix="added by her/", frame=spec.worldbody.add_frame())
    for part, name in named:  # only now, so that they get no prefix
        part.name = name
    return geoms


def _bin(half: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    """A floor and four walls."""
    thickness = _WALL * half.max()
    for way in np.vstack([-np.eye(3), np.eye(3)[:2]]):
        yield {"size": np.where(way, thickness, half), "pos": way * (half - thickness)}


def mesh_sides(content: bytes, file: str, name: str) -> np.ndarray:
    return np.ptp(_measured(content, file, name)[0], axis=0)


def set_masses(spec: Any, model: Any, task: TaskFile) -> bool:
    """`model` is the spec as compiled. Returns whether any object has a `mass`."""
    for one in task.object:
        root = model.body(one.name)
        for body in (
            model.body(index) for index in range(model.nbody) if one.mass and root.id in lineage(model, index)
        ):
            own, factor = spec.body(body.name), one.mass / root.subtreemass[0]
            own.mass, own.inertia, own.ipos, own.iquat = (
                factor * body.mass[0],
                factor * body.inertia,
                body.ipos,
                body.iquat,
            )
            own.explicitinertial, own.fullinertia[0] = True, np.nan  # which says that it has none
    return any(one.mass for one in task.object)


@functools.lru_cache(maxsize=8)
def _measured(content: bytes, file: str, name: str) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """A mesh's vertices, faces and convex pieces. Their origin is at half its height, over its centre of mass."""
    spec = mujoco.MjSpec()
    spec.assets = {file: content}
    spec.add_mesh(name="mesh", file=file, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_EXACT)
    spec.worldbody.add_geom(type=_GEOM.mjGEOM_MESH, meshname="mesh")
    model, axes = compiled(spec, name), np.empty(9)
    mujoco.mju_quat2Mat(axes, model.mesh_quat[0])  # MuJoCo has centred and turned it
    vertices, faces = model.mesh_vert @ axes.reshape(3, 3).T, model.mesh_face.copy()
    vertices[:, 2] -= (vertices[:, 2].min() + vertices[:, 2].max()) / 2
    return vertices, faces, convex_pieces(vertices[faces])
