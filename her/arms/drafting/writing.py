"""Writes a task file's keys as TOML, with comments."""

import json
from typing import Any

from her.arms.task.task_file import FORMAT_VERSION

_COMMENTS = {
    "model": "MJCF or URDF, relative to this file",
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
    "posture": "of the arm's joints; it starts in the nearest one above the work",
    "fingers": "the targets of the gripper's actuators",
    "exclude": "added: these bodies always overlap, so they do not collide",
    "release": "added: these equalities would tie the arm down, so they are off",
    "servos": "added, in the place of the model's actuators on these joints",
}


def written(kind: str, table: dict[str, Any], proof: str) -> str:
    top = {key: value for key, value in table.items() if key not in ("object", "randomise")}
    heading = f"# A task to {kind}. Lengths are in metres, in the model's world frame.\n# {proof}\n"
    sections = [f"format_version = {FORMAT_VERSION}\n{heading}{_lines(top)}"]
    sections += ["[[object]]\n" + _lines(one) for one in table["object"]]
    return "\n".join([*sections, "[randomise]                 # drawn for each episode\n" + _lines(table["randomise"])])


def _lines(values: dict[str, Any]) -> str:
    text = ""
    for key, value in values.items():
        listed = isinstance(value, list) and isinstance(value[0], dict)
        line = f"{key} = {'[' if listed else _value(value)}"
        text += f"{line:<26}  # {_COMMENTS[key]}\n" if key in _COMMENTS else f"{line}\n"
        text += "".join(f"  {_value(row)},\n" for row in value) + "]\n" if listed else ""
    return text


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(one)}" for key, one in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
