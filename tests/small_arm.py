"""A small arm, and task files for it."""

from helpers import TESTS

ARM = (TESTS / "fixtures/arm.xml").read_text()
PUSH = """model = "arm.xml"
effector = "tip"
table = 0.0

[[object]]
name = "cube"
size = 0.03
start = [[0.18, -0.06, 0.015], [0.26, 0.06, 0.015]]
goal = [[0.18, -0.06, 0.015], [0.26, 0.06, 0.015]]
"""
GRIP = PUSH.replace("table", 'gripper = "jaw"\ntable')
REACH = 'model = "arm.xml"\neffector = "tip"\ngoal = [[0.18, -0.06, 0.05], [0.26, 0.06, 0.1]]\n'
EXACT = dict.fromkeys(("delay", "lag", "noise", "dropout", "jumps", "bias", "joint_offset", "backlash"), 0)
SHORT = {"steps": 400, "eval_episodes": 2, "eval_every": 10**6, "probe": False}
TETRAHEDRON = "v 0 0 0\nv .01 0 0\nv 0 .01 0\nv 0 0 .01\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def written(folder, text=PUSH, model=ARM):
    (folder / "arm.xml").write_text(model)
    (folder / "task.toml").write_text(text)
    return str(folder / "task.toml")


def edited(text, *changes):
    """With each old text replaced by the new one after it."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def with_mesh(model=ARM):
    model = model.replace("<worldbody>", '<asset><mesh file="chip.obj"/></asset><worldbody>')
    model = model.replace('<site name="tip"', '<geom type="mesh" mesh="chip"/><site name="tip"')
    return model.replace('angle="radian"', 'angle="radian" meshdir="meshes"')


def with_concave_finger(model=ARM):
    # An L, whose hull would fill the corner.
    outline = [(0, 0), (0.04, 0), (0.04, 0.004), (0.004, 0.004), (0.004, 0.03), (0, 0.03)]
    vertices = " ".join(f"{x} {y} {z}" for z in (0, 0.01) for x, y in outline)
    faces = [(3, (i + 1) % 6, i) for i in (4, 5, 0, 1)] + [(9, 6 + i, 6 + (i + 1) % 6) for i in (4, 5, 0, 1)]
    faces += [face for i in range(6) for face in ((i, (i + 1) % 6, 6 + i), ((i + 1) % 6, 6 + (i + 1) % 6, 6 + i))]
    face = " ".join(str(i) for face in faces for i in face)
    mesh = f'<mesh name="L" scale="1 1 1" vertex="{vertices}" face="{face}"/>'
    model = model.replace("<worldbody>", f"<asset>{mesh}</asset><worldbody>")
    return model.replace('<site name="tip"', '<geom type="mesh" mesh="L" pos="0.04 0.06 0"/><site name="tip"')
