import argparse
import contextlib
from pathlib import Path
from typing import Any

from her.arms.drafting.draft import draft
from her.arms.drafting.request import Request
from her.arms.model.mjcf import simulating
from her.arms.task.export import write_scene
from her.engine.comm import Communicator
from her.envs.lookup import make_env
from her.errors import InputError
from her.formats import storage

_KINDS = ("reach", "push", "pick", "stack", "place", "open")
_ONLY_FOR = {
    "objects": ("push", "stack", "place"),
    "object": ("push", "pick", "place"),
    "pose": ("push", "pick"),
    "container": ("place",),
    "joint": ("open",),
    "handle": ("open",),
}


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("kind", choices=_KINDS, help="what the arm is to do")
    parser.add_argument("--model", type=Path, required=True, metavar="FILE", help="the arm's MJCF or URDF file")
    parser.add_argument("--out", type=Path, metavar="FILE.toml", help="a new file (default: push.toml, and so on)")
    parser.add_argument("--effector", metavar="NAME", help="a site or a body (default: found in the model)")
    parser.add_argument("--gripper", metavar="NAME", help="an actuator or a joint (default: found in the model)")
    parser.add_argument("--objects", type=int, choices=[2, 3, 4], help="to push, stack or place (default: 1, 2 and 1)")
    parser.add_argument("--object", type=Path, metavar="FILE.stl", help="a mesh in metres, in the place of a box")
    parser.add_argument("--pose", action="store_true", help="the object's goal has a yaw too")
    parser.add_argument("--container", metavar="NAME", help="place: a body of the model (default: an added bin)")
    parser.add_argument("--joint", metavar="NAME", help="open: the drawer, door or lever (default: the only one)")
    parser.add_argument("--handle", metavar="NAME", help="open: the site or body to hold (default: found in the model)")
    parser.add_argument("--scene", type=Path, metavar="FILE.xml", help="also write the whole scene as it trains")
    options = parser.parse_args(arguments)
    for name, kinds in _ONLY_FOR.items():
        if getattr(options, name) and options.kind not in kinds:
            listed = " and ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
            raise InputError(f"--{name} is for {listed}, not for {options.kind}. Leave it out.")
    if options.objects and (options.pose or options.object):
        raise InputError("--pose and --object are for one object. Leave them out, or else --objects.")
    out = _new_file(options.out or Path(f"{options.kind}.toml"), "--out", ".toml")
    scene = options.scene and _new_file(options.scene, "--scene", ".xml")
    model, mesh = options.model.expanduser(), options.object and options.object.expanduser()
    with simulating(model):
        parts = options.effector, options.gripper, options.objects, options.pose, mesh
        request = Request(options.kind, model, *parts, options.container, options.joint, options.handle)
        text, choices = draft(request, out, Communicator().note)
    with storage.drafted(out) as file:
        file.write_bytes(text.encode(errors="surrogateescape"))
        with contextlib.closing(make_env(str(file))) as env:  # a file that would not train is not left behind
            inner: Any = env.unwrapped
            if scene:
                write_scene(inner.simulator, scene)
    print(*choices, f"Saved {out}{f' and {scene}' if scene else ''}. Next: her train --env {out}", sep="\n")
    Communicator().note(f"To look at it first: her view {out}")


def _new_file(path: Path, option: str, suffix: str) -> Path:
    path = path.expanduser()
    if path.suffix.lower() != suffix:
        raise InputError(f"{option} must end in {suffix}, not {path.name}.")
    if path.exists():
        raise InputError(f"{path} exists already. Delete it, or choose another {option}.")
    return path
