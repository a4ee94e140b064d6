"""Reads an MJCF model into memory with all its files, so that a run can keep it."""

import functools
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import mujoco

from her.errors import InputError
from her.formats import limits, storage

_FLATTENED = "<!-- This model and its assets were flattened by her. -->\n"
_TEXTURE_SIDES = 6


class Mjcf(NamedTuple):
    xml: str  # without includes; it names its assets by bare file names
    assets: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> "Mjcf":
        try:
            return _cached(path.resolve(), path.stat().st_mtime_ns)
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error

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
    try:
        return spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot compile {name}: {' '.join(str(error).split())}") from error


@functools.lru_cache(maxsize=4)
def _cached(path: Path, changed: int) -> Mjcf:
    text = storage.read_bytes(path, limits.MODEL_BYTES, "model")
    try:
        spec = mujoco.MjSpec.from_file(str(path))
    except ValueError as error:
        raise InputError(f"MuJoCo cannot read {path}: {' '.join(str(error).split())}") from error
    assets: dict[str, bytes] = {}
    names: dict[Path, str] = {}
    flattened = text.startswith(_FLATTENED.encode())

    def taken(file: str, folder: str) -> str:
        source = path.parent / folder / file
        if source not in names:
            names[source] = source.name if flattened else f"{len(names)}-{source.name}"
            if not source.is_file():
                raise InputError(f"{path} needs the file {source}, which is missing. Copy it there.")
            if source.stat().st_size + sum(map(len, assets.values())) > limits.MODEL_BYTES:
                raise InputError(f"{path}'s files pass the limit of {limits.MODEL_BYTES:,} bytes. Simplify its meshes.")
            assets[names[source]] = source.read_bytes()
        return names[source]

    for asset in [*spec.meshes, *spec.hfields, *spec.skins, *spec.textures]:
        is_texture = isinstance(asset, mujoco.MjsTexture)
        folder = spec.texturedir if is_texture else spec.meshdir
        if asset.file:
            asset.name = asset.name or Path(asset.file).stem  # which is how MuJoCo names it
            asset.file = taken(asset.file, folder)
        if is_texture and any(asset.cubefiles):
            asset.cubefiles = [file and taken(file, folder) for file in list(asset.cubefiles)[:_TEXTURE_SIDES]]
    if flattened:  # writing it once more would round its numbers again
        return Mjcf(text.decode(), assets)
    spec.meshdir = spec.texturedir = ""
    spec.assets = assets
    compiled(spec, path)
    return Mjcf(_FLATTENED + spec.to_xml(), assets)
