"""A MuJoCo model's bodies as glTF files, in the model's own colours and textures."""

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
import trimesh
from PIL import Image

Colour = tuple[float, ...]  # red, green, blue and opacity, from 0 to 1

MOST_TRIANGLES = 40_000  # of a whole model, so that a browser with no GPU stays usable
_FEW_TRIANGLES = 500  # a mesh with no more is left as it is
_SHOWN_GROUPS = 3  # as in MuJoCo's own viewer
_TEXTURE_SIDE = 256  # pixels at most, for each face
_UNSET = (0.5, 0.5, 0.5, 1)  # MuJoCo's default colour, which gives way to a material's
# For each face of a cube map, in OpenGL's order: the directions of its picture's right and bottom edges.
_RIGHT = np.array([[0, 0, -1], [0, 0, 1], [1, 0, 0], [1, 0, 0], [1, 0, 0], [-1, 0, 0]])
_DOWN = np.array([[0, -1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1], [0, -1, 0], [0, -1, 0]])
_Kind = mujoco.mjtGeom


class Piece(NamedTuple):
    """A geom or a site, in its body's frame."""

    corners: np.ndarray  # [triangles, 3, 3]
    colour: Colour
    normals: np.ndarray | None = None  # for each corner, if it is round
    uv: np.ndarray | None = None  # for each corner, if it has a texture
    texture: int = -1
    is_site: bool = False
    glows: bool = False  # it keeps its colour in any light


class Meshes:
    def __init__(self, model: Any, hidden: Collection[str], plane_side: float) -> None:
        """No plane is drawn wider than `plane_side`."""
        self._model = model
        self._plane_side = plane_side
        shown = [one for one in _drawn(model) if model.body(one.bodyid[0]).name not in hidden]
        self._meshes = _simplified(model, [int(one.dataid[0]) for one in shown if _is_mesh(one)])
        self.bodies: dict[int, list[Piece]] = collections.defaultdict(list)
        for one in shown:
            self.bodies[int(one.bodyid[0])].append(self._piece(one))
        self.has_plane = any(_Kind(one.type[0]) in (_Kind.mjGEOM_PLANE, _Kind.mjGEOM_HFIELD) for one in shown)
        points = {body: np.vstack([one.corners for one in own]).reshape(-1, 3) for body, own in self.bodies.items()}
        self.bounds = {body: np.array([own.min(0), own.max(0)]) for body, own in points.items()}  # in its frame

    def glb(self, pieces: Sequence[Piece]) -> bytes:
        """Pieces that look alike become one mesh, since a browser pays for each."""
        alike = collections.defaultdict(list)
        for piece in pieces:
            alike[piece.colour, piece.texture, piece.normals is None, piece.glows].append(piece)
        scene = trimesh.Scene()
        for (colour, texture, flat, glows), group in alike.items():
            columns = ["corners"] + ["normals"] * (not flat) + ["uv"] * (texture >= 0)
            table = np.vstack([np.dstack([getattr(piece, name) for name in columns]) for piece in group])
            rows, faces = np.unique(table.reshape(-1, table.shape[2]), axis=0, return_inverse=True)
            linear = np.power(colour[:3], 2.2)  # as glTF's colours are
            material = trimesh.visual.material.PBRMaterial(
                baseColorFactor=[*linear * (not glows), float(colour[3])],
                emissiveFactor=linear * glows,
                baseColorTexture=self._image(texture) if texture >= 0 else None,
                metallicFactor=0,
                roughnessFactor=0.8,
                alphaMode="BLEND" if colour[3] < 1 else "OPAQUE",
            )
            visual = trimesh.visual.TextureVisuals(rows[:, -2:] if texture >= 0 else None, material)
            normals = None if flat else rows[:, 3:6]
            mesh = trimesh.Trimesh(rows[:, :3], faces.reshape(-1, 3), None, normals, visual=visual, process=False)
            scene.add_geometry(mesh)
        return scene.export(file_type="glb")

    def _piece(self, one: Any) -> Piece:
        model, kind, size = self._model, _Kind(one.type[0]), one.size.copy()
        colour, material, uv = _colour(model, one), one.matid[0], None
        if _is_mesh(one):
            corners, uv = self._meshes[one.dataid[0]]
            piece = Piece(corners, colour)
        elif kind == _Kind.mjGEOM_HFIELD:
            piece = Piece(_terrain(model.hfield(one.dataid[0])), colour)
        elif kind == _Kind.mjGEOM_PLANE:
            piece = primitive("plane", np.where(size > 0, size, np.inf).clip(max=self._plane_side / 2), colour)
        else:
            piece = primitive(kind.name.removeprefix("mjGEOM_").lower(), size, colour)
        texture = model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB] if material >= 0 else -1
        if texture >= 0:
            sides = np.abs(piece.corners).max((0, 1)).clip(1e-9)
            uniform = model.mat_texuniform[material]
            if model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D:
                uv = _cube_uv(piece.corners / (1 if uniform else sides))
            elif uv is None:  # it is projected along z, and repeats either in each metre or over the whole geom
                whole = size[:2] if kind == _Kind.mjGEOM_PLANE else sides[:2]
                span = np.where((whole > 0) & (not uniform), whole, 1)
                uv = 0.5 + 0.5 * piece.corners[..., :2] * model.mat_texrepeat[material] / span
            piece = piece._replace(uv=uv, texture=int(texture))
        turn = trimesh.transformations.quaternion_matrix(one.quat)[:3, :3].T
        normals = None if piece.normals is None else piece.normals @ turn
        return piece._replace(corners=piece.corners @ turn + one.pos, normals=normals, is_site=_is_site(one))

    def _image(self, texture: int) -> Image.Image:
        model = self._model
        height, width, channels = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
        pixels = model.tex_data[model.tex_adr[texture] :][: height * width * channels].reshape(height, width, channels)
        is_cube = model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D
        image = Image.fromarray(np.tile(pixels, (6 if is_cube and height == width else 1, 1, 1)).squeeze())
        image.thumbnail((_TEXTURE_SIDE, 6 * _TEXTURE_SIDE))
        return image


def appearance(model: Any) -> bytes:
    """Changes when the meshes must be made again, as when a task's reset moves or paints a geom."""
    moving = model.body_weldid[model.site_bodyid] > 0
    arrays = model.geom_pos, model.geom_quat, model.geom_size, model.geom_rgba, model.mat_rgba, model.site_pos[moving]
    return b"".join(array.tobytes() for array in arrays)


def primitive(shape: str, size: Any, colour: Colour) -> Piece:
    """`shape` and `size` are as in MuJoCo."""
    if shape == "plane":
        return Piece(_grid(size[:2], np.zeros((2, 2))), colour)
    if shape == "box":
        return Piece(trimesh.creation.box(2 * np.array(size)).triangles, colour)
    if shape == "cylinder":
        return Piece(trimesh.creation.cylinder(size[0], 2 * size[1], sections=24).triangles, colour)
    if shape == "capsule":
        corners = trimesh.creation.capsule(2 * size[1], size[0], count=[12, 12]).triangles
        return Piece(corners, colour, (corners - corners.clip([0, 0, -size[1]], [0, 0, size[1]])) / size[0])
    radii = np.array(size if shape == "ellipsoid" else [size[0]] * 3).clip(1e-9)
    corners = trimesh.creation.icosphere(2).triangles
    normals = corners / radii
    return Piece(corners * radii, colour, normals / np.linalg.norm(normals, axis=2, keepdims=True))


def _drawn(model: Any) -> Iterator[Any]:
    """Sites that are fixed to the world are left out: tasks move those to show their goal, which a mark does here."""
    sites = (model.site(site) for site in np.flatnonzero(model.body_weldid[model.site_bodyid]))
    for one in (*map(model.geom, range(model.ngeom)), *sites):
        if one.group[0] < _SHOWN_GROUPS and _colour(model, one)[3] > 0:
            yield one


def _colour(model: Any, one: Any) -> Colour:
    own = one.matid[0] < 0 or tuple(one.rgba) != _UNSET
    return tuple((one.rgba if own else model.mat_rgba[one.matid[0]]).clip(0, 1).tolist())


def _is_site(one: Any) -> bool:
    return not hasattr(one, "contype")


def _is_mesh(one: Any) -> bool:
    return not _is_site(one) and _Kind(one.type[0]) in (_Kind.mjGEOM_MESH, _Kind.mjGEOM_SDF)


def _simplified(model: Any, used: list[int]) -> dict[int, tuple[np.ndarray, np.ndarray | None]]:
    """Each mesh's corners and their texture coordinates. Detail is lost evenly, until all that are `used` fit."""
    meshes = {}
    for mesh in set(used):
        faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
        uv = None
        if model.mesh_texcoordadr[mesh] >= 0:
            uv = model.mesh_texcoord[model.mesh_texcoordadr[mesh] + model.mesh_facetexcoord[faces]] * [1, -1] + [0, 1]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        meshes[mesh] = vertices, model.mesh_face[faces], uv
    kept = meshes
    cell = max((np.ptp(vertices, axis=0).max() for vertices, *_ in meshes.values()), default=0) / 300
    for _ in range(15):
        if sum(len(kept[mesh][1]) for mesh in used) <= MOST_TRIANGLES:
            break
        kept = {
            mesh: _clustered(*meshes[mesh], cell) if len(own[1]) > _FEW_TRIANGLES else own for mesh, own in kept.items()
        }
        cell *= 1.3
    return {mesh: (vertices[faces], uv) for mesh, (vertices, faces, uv) in kept.items()}


def _clustered(vertices: np.ndarray, faces: np.ndarray, uv: Any, cell: float) -> tuple[np.ndarray, np.ndarray, Any]:
    """Merges the vertices within each cell of a grid (Rossignac and Borrel 1993)."""
    cell = min(cell, np.ptp(vertices, axis=0).max() / 6)  # so that a small part keeps its shape
    owner = trimesh.grouping.unique_rows(np.floor(vertices / cell).astype(int))[1]
    means = np.stack([np.bincount(owner, column) for column in vertices.T], 1) / np.bincount(owner)[:, None]
    faces = owner[faces]
    kept = (faces != np.roll(faces, 1, 1)).all(1)
    return means, faces[kept], None if uv is None else uv[kept]


def _cube_uv(corners: np.ndarray) -> np.ndarray:
    """Each triangle takes the face that its middle points at. The six pictures stand in a column."""
    middles = corners.mean(1)
    axis = np.abs(middles).argmax(1)
    rows = np.arange(len(corners))
    face = 2 * axis + (middles[rows, axis] < 0)
    depth = np.abs(corners[rows, :, axis]).clip(1e-9)
    right, down = (0.5 + 0.49 * ((corners * way[face, None]).sum(2) / depth).clip(-1, 1) for way in (_RIGHT, _DOWN))
    return np.stack([right, 1 - (face[:, None] + down) / 6], 2)


def _terrain(field: Any) -> np.ndarray:
    rows, columns = (np.linspace(0, count - 1, min(count, 64)).astype(int) for count in field.data.shape)
    return _grid(field.size[:2], field.data[np.ix_(rows, columns)] * field.size[2])


def _grid(half: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """A surface over a rectangle, with `heights` [y, x]."""
    x, y = np.meshgrid(
        *(np.linspace(-side, side, count) for side, count in zip(half, heights.shape[::-1], strict=True))
    )
    points = np.dstack([x, y, heights])
    a, b, c, d = points[:-1, :-1], points[:-1, 1:], points[1:, 1:], points[1:, :-1]
    return np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3)
