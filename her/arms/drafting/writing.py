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
    "name": "a free body of the model; with a size, a shape that is added to it",
    "size": "its edge, or all three",
    "start": "two opposite corners",
    "on": "its goal is on top of that object",
    "inside": "it must rest in that, let go",
    "mesh": "in metres, relative to this file",
    "start_yaw": "radians",
    "goal_yaw": "any yaw at which the object looks the same counts too",
    "object.mass": "kilograms",
    "joint.name": "a hinge or a slide of the model",
    "joint.start": "a range of its positions",
    "handle": "the site or the body at which it is held",
    "lag": "periods by which tracked poses are old",
    "dropout": "the share of readings in which an object is lost",
    "jumps": "and of those that are off by up to 0.1 m",
    "bias": "of tracked positions",
    "joint_offset": "of each joint's zero",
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
    top = {key: value for key, value in table.items() if key not in ("object", "joint", "randomise")}
    heading = f"# A task to {kind}. Lengths are in metres, in the model's world frame.\n# {proof}\n"
    sections = [f"format_version = {FORMAT_VERSION}\n{heading}{_lines(top)}"]
    sections += [f"[[{key}]]\n" + _lines(one, key) for key in ("object", "joint") for one in table[key]]
    return "\n".join([*sections, "[randomise]                 # drawn for each episode\n" + _lines(table["randomise"])])


def _lines(values: dict[str, Any], within: str = "") -> str:
    text = ""
    for key, value in values.items():
        listed = isinstance(value, list) and isinstance(value[0], dict)
        line = f"{key} = {'[' if listed else _value(value)}"
        comment = _COMMENTS.get(f"{within}.{key}", _COMMENTS.get(key))
        text += f"{line:<26}  # {comment}\n" if comment else f"{line}\n"
        text += "".join(f"  {_value(row)},\n" for row in value) + "]\n" if listed else ""
    return text


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(one)}" for key, one in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
