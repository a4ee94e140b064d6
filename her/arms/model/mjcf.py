"""Reads an MJCF or URDF model into memory with the files that it uses, so that a run can keep it."""

import contextlib
import functools
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
from PIL import Image

from her.arms.model import urdf
from her.errors import InputError
from her.formats import limits, storage

_FLATTENED = "<!-- This model and its assets were flattened by her. -->\n"
_CUBE_SIDES = "RLUDFB"  # in the order of a compiled texture


class Mjcf(NamedTuple):
    xml: str  # without includes; it names its assets by bare file names
    assets: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> "Mjcf":
        """MuJoCo finds the files and compiles them. Those that it loaded are then taken from where it found them."""
        with _explained(path):
            path = path.resolve()
            text = storage.read_bytes(path, limits.MODEL_BYTES, "model")
            is_urdf = urdf.is_urdf(text)
            spec = urdf.parsed(path, text) if is_urdf else _parsed(path, text)
            flattened = _is_flattened(text, spec)  # writing it once more would round its numbers again
            if not flattened:
                _drop_unused(spec)
            files = _file_names(spec) if is_urdf else mujoco.mju_getXMLDependencies(str(path))
            _require_small(path, [*map(Path, files)])
            for texture in spec.textures:  # otherwise MuJoCo may take any file for a texture, unread
                texture.embed = mujoco.mjtEmbed.mjEMBED_AUTO
            spec.compiler.passthrough = mujoco.mjtPassthrough.mjPASSTHROUGH_NONE
            model = compiled(spec, path)
            if flattened:
                return cls(text.decode(), {name: path.with_name(name).read_bytes() for name in _file_names(spec)})
            spec.assets = assets = _taken(spec, model, path)
            return cls(_FLATTENED + spec.to_xml(), assets)

    def spec(self) -> Any:
        return mujoco.MjSpec.from_string(self.xml, assets=self.assets)

    def checksum(self) -> int:
        return functools.reduce(lambda crc, data: zlib.crc32(data, crc), [self.xml.encode(), *self.assets.values()], 0)

    def write(self, path: Path) -> None:
        for name, content in (self.assets | {path.name: self.xml.encode()}).items():
            storage.write_atomically(path.with_name(name), content)


def compiled(spec: Any, name: object) -> Any:
    counts = {"bodies": len(spec.bodies), "geoms": len(spec.geoms), "joints": len(spec.joints)}
    for kind, count in counts.items():
        if count > limits.MODEL_PARTS:
            raise InputError(f"{name} has {count:,} {kind}, and the limit is {limits.MODEL_PARTS:,}. Simplify it.")
    with _explained(name):
        return spec.compile()


@contextlib.contextmanager
def simulating(name: object) -> Iterator[None]:
    try:
        yield
    except mujoco.FatalError as error:
        raise InputError(f"MuJoCo cannot simulate {name}: {' '.join(str(error).split())}") from error


@contextlib.contextmanager
def _explained(name: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the model {name}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(
            f"A name in {name}, or in its path, is not UTF-8 text. Save the model's files as UTF-8, or change the name."
        ) from error
    except (ValueError, mujoco.FatalError) as error:
        if missing := re.search(r"Error opening file '(.*)'", str(error)):
            raise InputError(f"{name} needs the file {missing[1]}, which is missing. Copy it there.") from error
        raise InputError(f"MuJoCo cannot read {name}: {' '.join(str(error).split())}") from error


def _parsed(path: Path, text: bytes) -> Any:
    name = str(path).encode().decode()  # MuJoCo takes no other path than UTF-8
    if path.suffix == ".xml":
        return mujoco.MjSpec.from_file(name)
    # MjSpec chooses its parser by the suffix, though MuJoCo's other loaders take XML under any name.
    return mujoco.MjSpec.from_file(f"{name}.xml", include={f"{name}.xml": text})


def _is_flattened(text: bytes, spec: Any) -> bool:
    """Whether this is a run's own copy, and no edit has made it refer to a file elsewhere."""
    if not text.startswith(_FLATTENED.encode()) or spec.meshdir or spec.texturedir:
        return False
    includes = re.search(rb"<(include|model)\s", re.sub(rb"(?s)<!--.*?-->", b"", text))
    return not includes and all(Path(file).name == file for file in _file_names(spec))


def _file_names(spec: Any) -> list[str]:
    files = [asset.file for asset in (*spec.meshes, *spec.hfields, *spec.skins)]
    files += [file for texture in spec.textures for file in (texture.file, *texture.cubefiles)]
    return list(filter(None, files))


def _drop_unused(spec: Any) -> None:
    """Removes the assets that come from files, and that nothing in the model refers to."""
    by_name = {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname)}
    by_name |= {name for group in spec.tuples for name in group.objname}

    def named(field: str, *users: Any) -> set[str]:
        return by_name | {getattr(user, field) for user in users}

    meshes, hfields = named("meshname", *spec.geoms, *spec.sites), named("hfieldname", *spec.geoms)
    unused = [mesh for mesh in spec.meshes if mesh.file and mesh.name not in meshes]
    unused += [hfield for hfield in spec.hfields if hfield.file and hfield.name not in hfields]
    kept = [mesh for mesh in spec.meshes if mesh.name in meshes or not mesh.file]
    materials = named("material", *spec.geoms, *spec.sites, *spec.tendons, *spec.skins, *spec.flexes, *kept)
    textures = named("texture", *spec.lights)
    textures |= {name for one in spec.materials if one.name in materials for name in one.textures}
    textures |= {one.name for one in spec.textures if one.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX}
    unseen = [one for one in spec.textures if (one.file or any(one.cubefiles)) and one.name not in textures]
    unused += [one for one in spec.materials if {texture.name for texture in unseen} & {*filter(None, one.textures)}]
    for asset in (*unused, *unseen):
        spec.delete(asset)


def _require_small(path: Path, files: list[Path]) -> None:
    if sum(file.stat().st_size for file in set(files) if file.is_file()) > limits.MODEL_BYTES:
        raise InputError(f"{path}'s files pass the limit of {limits.MODEL_BYTES:,} bytes. Simplify its meshes.")


def _taken(spec: Any, model: Any, path: Path) -> dict[str, bytes]:
    """The content of each file that the compiled model loaded. The spec gets a bare and unique name for each."""
    assets = [*spec.meshes, *spec.hfields, *spec.skins, *spec.textures]
    addresses = [*model.mesh_pathadr, *model.hfield_pathadr, *model.skin_pathadr, *model.tex_pathadr]
    sources = [Path(model.paths[at:].partition(b"\0")[0].decode()) if at >= 0 else None for at in addresses]
    _require_small(path, [*filter(None, sources)])
    names: dict[Path, str] = {}
    contents: dict[str, bytes] = {}
    for asset, source in zip(assets, sources, strict=True):
        asset.compiler.meshdir = asset.compiler.texturedir = ""  # an attached model has folders of its own
        if source:
            asset.file = names.setdefault(source, f"{len(contents)}-{source.name}")
            contents[asset.file] = source.read_bytes()
        elif any(getattr(asset, "cubefiles", ())):  # MuJoCo does not say where it found these six
            picture = io.BytesIO()
            Image.fromarray(model.tex(asset.id).data.squeeze()).save(picture, "png")
            asset.file, asset.content_type, asset.cubefiles = f"{len(contents)}-cube.png", "", [""] * 6
            asset.gridsize, asset.gridlayout, asset.hflip, asset.vflip = [6, 1], _CUBE_SIDES, False, False
            contents[asset.file] = picture.getvalue()
    spec.meshdir = spec.texturedir = ""
    return contents
