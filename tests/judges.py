"""Whether each example job is done, from MuJoCo's state and the examples' dimensions. It imports nothing of her."""

import numpy as np
from scipy.spatial.transform import Rotation


def touching(model, data, name):
    """The names of the bodies that touch this one."""
    pairs = [[model.body(body).name for body in pair] for pair in model.geom_bodyid[data.contact.geom]]
    return {other for pair in pairs if name in pair for other in pair} - {name}


def left_alone(model, data, name, on):
    others = touching(model, data, name)
    return bool(others) and others <= on and np.linalg.norm(data.joint(name).qvel[:3]) < 0.02


def in_tray(model, data, name, tray, half, on):
    x, y, z = data.body(name).xpos - data.body(tray).xpos
    return abs(x) < half[0] and abs(y) < half[1] and 0 < z < half[2] and left_alone(model, data, name, {tray, *on})


def near(name, tolerance):
    return lambda model, data, goal: np.linalg.norm(data.body(name).xpos - goal[:3]) < tolerance


def tee(model, data, goal):
    turn = Rotation.from_quat(data.body("tee").xquat, scalar_first=True) * Rotation.from_euler("z", -goal[3])
    return near("tee", 0.015)(model, data, goal) and turn.magnitude() < 0.2


def stack(model, data, goal):
    x, y, z = (data.body("cube").xpos - data.body("stand").xpos) @ Rotation.from_quat(
        data.body("stand").xquat, scalar_first=True
    ).as_matrix()
    above = data.body("cube").xpos[2] - data.body("stand").xpos[2] > 0.025
    return above and sorted(np.abs([x, y, z]))[1] < 0.015 and left_alone(model, data, "cube", {"stand"})


def peg(model, data, goal):
    x, y, z = data.body("peg").xpos - data.body("block").xpos
    upright = abs(data.body("peg").xmat[8]) > 0.9
    return max(abs(x), abs(y)) < 0.0115 and z < 0.037 and upright and left_alone(model, data, "peg", {"block", "world"})


def knob(tolerance):
    return lambda model, data, goal: np.linalg.norm(data.site("knob").xpos - goal[:3]) < tolerance


def cubes_in_bin(*names):
    return lambda model, data, goal: all(
        in_tray(model, data, one, "bin", (0.055, 0.065, 0.035), names) for one in names
    )


def tidy(model, data, goal):
    is_open = abs(data.joint("drawer").qpos[0] - 0.11) < 0.02
    return is_open and in_tray(model, data, "cube", "drawer", (0.06, 0.055, 0.032), ())


JUDGES = {
    "block": near("block", 0.02),
    "cylinder": near("can", 0.02),
    "mesh": near("bone", 0.02),
    "wall": near("cube", 0.02),
    "tee": tee,
    "bin": cubes_in_bin("cube"),
    "two-in-bin": cubes_in_bin("red", "blue"),
    "stack": stack,
    "peg": peg,
    "drawer": knob(0.01),
    "door": knob(0.015),
    "tidy": tidy,
}
