"""Reads a URDF as it is published. MuJoCo parses it, and this finds its meshes and keeps its links' names."""

import re
import shlex
from pathlib import Path
from typing import Any

import mujoco

from her.errors import InputError

_MESH_SUFFIXES = (".stl", ".obj", ".msh")
_LEAST_MASS, _LEAST_INERTIA = 1e-4, 1e-9  # URDF lets a moving link have none, and MuJoCo does not


def is_urdf(text: bytes) -> bool:
    root = re.search(rb"<([A-Za-z][\w:]*)", _uncommented(text))
    return bool(root and root[1] == b"robot")


def parsed(path: Path, text: bytes) -> Any:
    """Its collision shapes stand in for its visual ones, which are often in formats that MuJoCo lacks."""
    if re.search(rb"<xacro:|\$\{", _uncommented(text)):
        stem = path.name.removesuffix(".xacro").removesuffix(".urdf")
        out = path.with_name(stem + ("-expanded.urdf" if path.with_name(f"{stem}.urdf").exists() else ".urdf"))
        raise InputError(
            f"{path} is a xacro template, which can run code. Convert it with the xacro of ROS or of pip, and give "
            f"the result: {shlex.join(['xacro', str(path), '-o', str(out)])}"
        )
    spec = mujoco.MjSpec.from_string(text.decode())
    compiler = spec.compiler
    compiler.fusestatic, compiler.discardvisual, compiler.balanceinertia = False, False, True
    compiler.boundmass = max(compiler.boundmass, _LEAST_MASS)
    compiler.boundinertia = max(compiler.boundinertia, _LEAST_INERTIA)
    for geom in [geom for geom in spec.geoms if not (geom.contype or geom.conaffinity)]:
        spec.delete(geom)
    used = {geom.meshname for geom in spec.geoms}
    for mesh in list(spec.meshes):
        if mesh.name in used:
            mesh.file = str(_mesh_file(path, spec.meshdir, mesh.file))
        else:
            spec.delete(mesh)
    spec.meshdir, spec.strippath = "", False
    return spec


def _uncommented(text: bytes) -> bytes:
    return re.sub(rb"(?s)<!--.*?(-->|\Z)", b"", text)


def _mesh_file(urdf: Path, folder: str, name: str) -> Path:
    """A package is a folder above the URDF or beside one of those, and a download may have renamed it."""
    scheme, _, rest = name.replace("\\", "/").rpartition("://")
    places = [urdf.parent / folder / rest]
    if scheme in ("package", "model"):
        inside = rest.partition("/")[2]
        places += [above / tail for above in urdf.parents for tail in (rest, inside)]
        places += [urdf.parent / folder / Path(rest).name]
    places = [place for place in places if place.name]
    for place in places:
        own = [place] if place.suffix.lower() in _MESH_SUFFIXES else map(place.with_suffix, _MESH_SUFFIXES)
        if found := next(filter(Path.is_file, own), None):
            return found
    if found := next(filter(Path.is_file, places), None):
        raise InputError(
            f"{urdf} collides with the mesh {found}, and MuJoCo cannot read that format. Export the mesh as "
            f"{found.with_suffix('.stl')}, which is then used in its place."
        )
    raise InputError(f"{urdf} needs the file {urdf.parent / folder / rest}, which is missing. Copy it there.")
