"""Writes a task file for a bare model, with comments."""

import itertools
import json
import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from her.arms.drafting import survey
from her.arms.drafting.grasping import grasp_offset
from her.arms.model.anatomy import Anatomy, extent, free_bodies, names, require_name
from her.arms.model.mjcf import Mjcf
from her.arms.task.building import build_model
from her.arms.task.scene import Scene
from her.arms.task.task_file import FORMAT_VERSION, TaskFile
from her.errors import InputError

_COMMENTS = {
    "model": "MJCF, relative to this file",
    "effector": "a site or a body",
    "offset": "from it to the point that works on an object, in its own frame",
    "gripper": "the actuator that opens and closes it",
    "opening": "the share of its range that it may open; 0 keeps it closed",
    "control": 'or "joints"',
    "speed": "the most along each axis, in metres a second",
    "joint_speed": "the most for each joint, in radians a second",
    "period": "seconds between actions",
    "horizon": "actions in an episode",
    "tolerance": "success is being this near to the goal",
    "table": "the height of a table that is added to the model",
    "name": "a free body of the model; with a size, a box that is added to it",
    "size": "its edge",
    "start": "two opposite corners",
    "on": "its goal is on top of that object",
    "mass": "factors on the model's values",
    "delay": "whole periods",
    "noise": "standard deviation of a tracked position",
}
_RANDOMISE = {"mass": [0.5, 2.0], "friction": [0.5, 1.5], "gain": [0.8, 1.2], "delay": [0, 2], "noise": 0.002}
_LARGEST_REGION = 0.3  # metres


class Draft(NamedTuple):
    text: str
    choices: list[str]  # to tell the user


def draft(
    kind: str, model_path: Path, out: Path, effector: str | None, gripper: str | None, count: int | None
) -> Draft:
    """`count` is the number of objects."""
    mjcf = Mjcf.read(model_path)
    relative = Path(os.path.relpath(model_path.resolve(), out.resolve().parent)).as_posix()
    model, keyframe, *_ = build_model(mjcf, TaskFile(model=str(model_path), effector=""))
    if gripper:
        require_name(gripper, names(model, "actuator"), "actuator")
    gripper = gripper or survey.find_gripper(model)
    lifts = kind in ("pick", "stack")
    if lifts and not gripper:
        raise InputError(f"{kind} needs a gripper. Name one of {', '.join(names(model, 'actuator'))} with --gripper.")
    effector, offset = (effector, np.zeros(3)) if effector else survey.find_effector(model, gripper)
    anatomy = Anatomy(model, effector, offset)

    size = round(float(np.clip(0.07 * anatomy.reach, 0.02, 0.05)), 3)
    jaw_width = anatomy.jaws(gripper, model.qpos0 if keyframe is None else keyframe).width if gripper else np.inf
    size = round(min(size, 0.5 * jaw_width), 3) if lifts else size
    count = count or {"reach": 0, "stack": 2}.get(kind, 1)
    boxes = {name: extent(model, name) for name in free_bodies(model) if name}
    own = [name for name, box in boxes.items() if not lifts or np.ptp(box, axis=0)[:2].min() < jaw_width][:count]
    size = max((round(float(np.ptp(boxes[name], axis=0).max()), 3) for name in own), default=size)
    spare = ["cube", *["base"] * (kind == "stack" and count == 2), *(f"cube {n}" for n in range(2, count + 9))]
    spare = [name for name in spare if name not in names(model, "body")]
    objects: list[dict[str, Any]] = [{"name": name} for name in own]
    objects += [{"name": name, "size": size} for name in spare[: count - len(own)]]

    lift = 0 if kind == "push" else round(min(0.22 * anatomy.reach, 0.2), 3)
    room = 0 if kind == "reach" else size  # the effector has to get behind the object
    largest = min(0.45 * anatomy.reach, _LARGEST_REGION) + 2 * room
    square = survey.find_square(anatomy, [size / 2, max(2 * size, size / 2 + lift)], keyframe, largest)
    room = min(room, float((square.high - square.low).min()) / 5)
    tolerance = round(0.5 * size if kind == "stack" else float(np.clip(0.06 * anatomy.reach, 0.015, 0.05)), 3)

    def region(bottom: float, top: float) -> list[list[float]]:
        corners = [[*square.low + room, square.surface + bottom], [*square.high - room, square.surface + top]]
        return np.round(corners, 3).tolist()

    for one, below in itertools.zip_longest(objects, objects[1:]):
        rest = -float(boxes[one["name"]][0, 2]) if one["name"] in boxes else size / 2
        one["start"] = region(rest, rest)
        if kind == "stack":
            one |= {"on": below["name"]} if below else {}
        else:
            one["goal"] = region(rest, rest + lift)
    table: dict[str, Any] = {"model": relative, "effector": effector, "offset": offset}
    if gripper:
        table |= {"gripper": gripper, "opening": round(min(2.5 * size / jaw_width, 1), 2) if lifts else 0}
    speed = round(float(np.clip(0.8 * anatomy.reach, 0.2, 0.6)), 2)
    table |= {"control": "effector", "speed": speed, "joint_speed": 2.0, "period": 0.05}
    table |= {"horizon": 50 * max(count, 1), "tolerance": tolerance}
    table |= {} if square.has_surface else {"table": square.surface}
    table |= {} if objects else {"goal": region(size, size / 2 + lift)}
    choices = [
        f"The effector is {effector}, and " + (f"the gripper is {gripper}." if gripper else "it has no gripper.")
    ]
    if lifts:
        unvaried = TaskFile.checked(tomllib.loads(_text(kind, table, objects)) | {"randomise": {}}, str(out))
        if (grasp := grasp_offset(Scene(mjcf, unvaried))) is None:
            choices.append("warning: no scripted grasp lifted the object. Check the fingers' geoms with `her view`.")
        else:
            table["offset"] = offset + grasp
    low, high = np.array(region(0, 0))[:, :2].tolist()
    choices.append(f"The region is x from {low[0]} to {high[0]} m, and y from {low[1]} to {high[1]} m.")
    choices += [] if square.has_surface else [f"A table is added, at a height of {square.surface:g} m."]
    choices += [
        f"A box named {one['name']} is added, {size:g} m wide." if "size" in one else f"The object is {one['name']}."
        for one in objects
    ]
    return Draft(f"format_version = {FORMAT_VERSION}\n" + _text(kind, table, objects), choices)


def _text(kind: str, table: dict[str, Any], objects: list[dict[str, Any]]) -> str:
    def lines(values: dict[str, Any]) -> str:
        text = ""
        for key, value in values.items():
            if isinstance(value, np.ndarray):
                if not value.round(4).any():
                    continue
                value = (value.round(4) + 0.0).tolist()
            line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
            text += f"{line:<26}  # {_COMMENTS[key]}\n" if key in _COMMENTS else f"{line}\n"
        return text

    sections = [f"# A task to {kind}. Lengths are in metres, in the model's world frame.\n" + lines(table)]
    sections += ["[[object]]\n" + lines(one) for one in objects]
    return "\n".join([*sections, "[randomise]                 # drawn for each episode\n" + lines(_RANDOMISE)])
