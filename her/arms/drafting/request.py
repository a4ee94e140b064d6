"""What `her new` is asked for, and the parts of the model or the mesh that the request names."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from her.arms.drafting.parts import carried
from her.arms.drafting.rig import Rig
from her.arms.model.anatomy import BALL, FREE, names, require_name, solid_geoms
from her.arms.model.mjcf import Mjcf
from her.arms.task.props import mesh_sides, with_meshes
from her.arms.task.task_file import Object
from her.errors import InputError

_HANDLES = ("handle", "knob", "grip")
_SHUT = 0.1  # of a joint's range, within which it starts


class Request(NamedTuple):
    kind: str
    model: Path
    effector: str | None = None
    gripper: str | None = None
    objects: int | None = None
    pose: bool = False
    mesh: Path | None = None
    container: str | None = None
    joint: str | None = None
    handle: str | None = None


def measured_mesh(path: Path, reach: float) -> np.ndarray:
    """The edges of the box around it."""
    one = Object(name="the object", mesh=str(path), start=((0, 0, 0), (0, 0, 0)))
    ((file, content),) = with_meshes(Mjcf("", {}), [one], Path()).assets.items()
    sides = mesh_sides(content, file, str(path))
    if sides.max() > reach:
        raise InputError(
            f"{path} is {sides.max():.3g} long, which is far too large for an arm that reaches {reach:.2g} m. It seems "
            "to be in millimetres. Export it in metres."
        )
    return sides


def joint_table(rig: Rig, request: Request) -> dict[str, Any]:
    """The [[joint]] that is to be opened. It starts nearly shut, and its goal is anywhere in its range."""
    model = rig.model
    arm = carried(model, rig.arm.links[:1])
    joints = [model.joint(one) for one in range(model.njnt) if model.jnt_type[one] not in (FREE, BALL)]
    known = [joint.name for joint in joints if joint.bodyid[0] not in arm and joint.name not in rig.servos]
    if not request.joint and len(known) != 1:
        found = f"Name one of {', '.join(known)} with --joint" if known else "The model has none, so add one to it"
        raise InputError(f"open needs a drawer, a door or a lever. {found}.")
    require_name(request.joint or known[0], known, "joint of the scene")
    joint = model.joint(request.joint or known[0])
    if not joint.limited[0]:
        raise InputError(f"The joint {joint.name} has no range, so it is never open. Give it one in the model.")
    shut, opened = sorted(joint.range.tolist(), key=lambda end: abs(end - joint.qpos0[0]))
    start = sorted([shut, round(shut + _SHUT * (opened - shut), 4)])
    return {
        "name": joint.name,
        "handle": request.handle or _handle(model, joint),
        "start": start,
        "goal": sorted([shut, opened]),
    }


def _handle(model: Any, joint: Any) -> str:
    """What is named like a handle on the moving part, or else its only site, or else its only other body."""
    bodies = [body for body in carried(model, [joint.bodyid[0]]) if model.body_weldid[body] == joint.bodyid[0]]
    sites = [
        name for name, body in zip(names(model, "site"), model.site_bodyid, strict=True) if name and body in bodies
    ]
    parts = [model.body(body).name for body in bodies if body != joint.bodyid[0] and len(solid_geoms(model, body))]
    named = [name for name in (*sites, *parts) if any(word in name.lower() for word in _HANDLES)]
    if found := named or next((own for own in (sites, parts) if len(own) == 1), []):
        return found[0]
    raise InputError(f"Nothing says where {joint.name} is held. Put a site there, and name it with --handle.")
