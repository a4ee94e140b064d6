"""`her new` takes an arm as it is published, proves the task, and gives only remedies that work."""

import contextlib
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh
from helpers import TESTS, train
from small_arm import ARM, PUSH, SHORT, edited, written

import her
from her.arms.model.servos import lag
from her.cli import main
from her.formats import limits

PACKAGE = TESTS / "fixtures/task-file-v2"
URDF = (PACKAGE / "urdf/arm.urdf").read_text()
BASE, SERVO = '<body name="base">', '<position kp="60" dampratio="1" inheritrange="1"/>'
JAW, WRIST = '<position name="jaw" joint="left" kp="400"/>', '<position name="wrist motor" joint="wrist"/>'
COUPLING = '<joint joint1="left" joint2="right"/>'
FINGERS = re.search(r'(?s)<body name="left".*</body>(?=\s*(</body>\s*){5}</worldbody>)', ARM)[0]
ACTUATORS = re.search(r"(?s)<actuator>.*</actuator>", ARM)[0]
FLOOR = '<worldbody><geom type="plane" size="1 1 1"/>'
NO_GRIPPER = (FINGERS, '<geom fromto="0.04 0 0 0.08 0 0"/>', COUPLING, "", JAW, "")
ONE_JAW = """<geom type="box" size="0.026 0.004 0.01" pos="0.066 -0.004 0"/>
<body name="left" pos="0.03 0.005 0"><joint name="left" axis="0 0 1" range="0 1.2"/>
<geom type="box" size="0.031 0.004 0.01" pos="0.031 0 0"/></body>"""
ONE_JAW = (FINGERS, ONE_JAW, COUPLING, "", JAW, '<position name="m5" joint="left" kp="5"/>')


def four_bar(side, sign):
    """A parallelogram keeps the pad square. Only a connect closes its loop."""
    bar = f'<geom fromto="0 0 0 0.04 0 0" size="0.002" contype="0" conaffinity="0"/><joint axis="0 0 {sign}"'
    return f"""<body name="{side}" pos="0.03 {sign * 0.004} 0">{bar} name="{side}" range="0 1" damping="0.01"/>
    <body name="{side} pad" pos="0.04 0 0"><joint axis="0 0 {sign}" damping="0.01" armature="0.001"/>
    <geom type="box" size="0.015 0.004 0.01" pos="0.015 0 0"/></body></body>
    <body name="{side} bar" pos="0.03 {sign * 0.02} 0">{bar} damping="0.01" armature="0.001"/></body>"""


LOOPS = "".join(f'<connect body1="{one} bar" body2="{one} pad" anchor="0.04 0 0"/>' for one in ("left", "right"))
TENDON = '<tendon><fixed name="both"><joint joint="left" coef="1"/><joint joint="right" coef="1"/></fixed></tendon>'
LEVEL = "".join(f'<joint joint="{name}" coef="1"/>' for name in ("lift", "elbow", "wrist"))
LEVEL = f'<tendon><fixed name="level">{LEVEL}</fixed></tendon><equality><tendon tendon1="level" polycoef="ANGLE"/>'


def attempt(kind, model, *options):
    """The task file's keys, or else the message."""
    out = model.with_name("new.toml")
    out.unlink(missing_ok=True)
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.redirect_stdout(io.StringIO()):
        status = main(["new", kind, "--model", str(model), "--out", str(out), *options])
    assert (status, out.exists()) in ((0, True), (2, False))
    return errors.getvalue().splitlines()[-1] if status else tomllib.loads(out.read_text())


def new(folder, kind, *changes, options=(), refused=None):
    (folder / "arm.xml").write_text(edited(ARM, *changes))
    result = attempt(kind, folder / "arm.xml", *options)
    assert re.search(refused, str(result)) if refused else isinstance(result, dict), result
    return result


def made(folder, **keys):
    return her.make_env(folder / "new.toml", **keys).unwrapped


def servos(task):
    return {one["joint"]: one for one in task.get("servos", ()) if "kp" in one}


def miss(env):
    """How far the effector ends from where it was sent."""
    start = env.reset(seed=0)[0]["observation"][:3]
    seen = [env.step(np.array([0.5, 0.5, 0, 1])[: env.action_space.shape[0]] * (n < 4))[0] for n in range(20)]
    return np.linalg.norm(seen[-1]["observation"][:3] - start - np.array([2, 2, 0]) * env.scene.task.speed * 0.05)


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(PACKAGE, tmp_path / "small_arm-main") / "urdf/arm.urdf"


def test_a_urdf_is_mended_in_its_task_file_and_runs_through_the_controller(package, tmp_path, capsys):
    out = tmp_path / "pick.toml"
    assert main(["new", "pick", "--model", str(package), "--out", str(out)]) == 0
    told = capsys.readouterr()
    assert "Playing 16 episodes" in told.err
    assert "Position servos are added to pan, lift, elbow, wrist, left." in told.out
    assert package.read_text() == URDF
    task = tomllib.loads(out.read_text())
    assert (task["format_version"], task["exclude"], task["table"]) == (2, [["base", "turret"]], 0)
    assert [one["force"] for one in servos(task).values()] == [4, 5, 3, 2, 10]
    env = her.make_env(out).unwrapped
    assert miss(env) < 0.004
    assert env.data.joint("right").qpos[0] == pytest.approx(-env.data.joint("left").qpos[0], abs=2e-4)
    run = train(str(out), tmp_path / "run", **SHORT | {"steps": 100}).out
    shutil.rmtree(package.parents[1])
    env, robot = her.make_env(run / "task/task.toml").unwrapped, her.Controller(run)
    joints = {name: env.data.joint(name).qpos[0] for name in robot.joints}
    targets = robot.act(joints, {"cube": env.data.joint("cube").qpos}, {"cube": env.goal})
    assert targets == pytest.approx(joints, abs=0.1 + 1e-9)


@pytest.mark.parametrize(("file", "expected"), [("task.toml", "expected.json"), ("job.toml", "job.json")])
def test_a_stored_task_file_of_version_2_means_the_same(file, expected):
    env = her.make_env(PACKAGE / file)
    env.reset(seed=0)
    seen = [env.step(np.array([0.3, -0.5, 0.2, -1]))[0]["observation"] for _ in range(5)]
    np.testing.assert_allclose(seen[-1], json.loads((PACKAGE / expected).read_text()), atol=1e-5)


@pytest.mark.parametrize("name", ["package://meshes/base.obj", "../meshes/base.obj", "file://FOLDER/meshes/base.obj"])
def test_a_urdf_s_mesh_is_found_however_it_is_named(name, package):
    name = name.replace("FOLDER", str(package.parents[1]))
    package.write_text(edited(URDF, "package://small_arm/meshes/base.obj", name))
    assert her.make_env(package.parents[1] / "task.toml").unwrapped.model.mesh_vertnum.tolist() == [5]


def test_a_urdf_keeps_to_the_limit_on_a_model_s_size(package):
    with (package.parents[1] / "meshes/base.obj").open("r+b") as file:
        file.truncate(limits.MODEL_BYTES + 1)
    assert "files pass the limit" in attempt("reach", package)


def test_a_xacro_is_converted_by_the_command_that_is_given(package):
    template = package.with_name("my arm.urdf.xacro")
    root = '<robot name="a" xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:property name="most" value="6"/>'
    template.write_text(edited(URDF, '<robot name="small arm">', root, 'effort="5"', 'effort="${most}"'))
    program, *words = shlex.split(attempt("reach", template).rpartition(": ")[2])
    subprocess.run([Path(sys.executable).with_name(program), *words], check=True, capture_output=True)
    assert servos(attempt("reach", Path(words[-1])))["lift"]["force"] == 6


@pytest.mark.parametrize(
    ("name", "words"), [("shell.dae", "Export the mesh as (.*), which"), ("gone.stl", "file (.*), which")]
)
def test_a_collision_mesh_that_cannot_be_read_is_taken_from_where_the_message_says(name, words, package):
    (package.parents[1] / "meshes/shell.dae").write_text("<COLLADA/>")
    package.write_text(edited(URDF, "base.obj", name))
    wanted = Path(re.search(words, attempt("reach", package))[1])
    wanted.parent.mkdir(parents=True, exist_ok=True)
    trimesh.load(PACKAGE / "meshes/base.obj").export(wanted)
    assert attempt("reach", package)["effector"] == "hand"


@pytest.mark.parametrize(
    ("changes", "forces"),
    [
        ((ACTUATORS, ""), None),
        ((SERVO, '<motor gear="4" ctrlrange="-1 1"/>', "<position", "<motor", ' kp="400"', ""), 4),
        ((SERVO, '<velocity kv="2" forcerange="-3 3"/>', "<position", "<velocity", ' kp="400"', ""), 3),
    ],
    ids=["none", "torque", "velocity"],
)
def test_an_arm_without_position_actuators_gets_servos_within_its_force_limits(changes, forces, tmp_path):
    with pytest.raises(her.InputError, match="Let `her new` write the file"):
        her.make_env(written(tmp_path, model=edited(ARM, *changes)))
    added = servos(new(tmp_path, "push", *changes))
    limits = [added[name]["force"] for name in ("pan", "lift", "elbow", "wrist")]
    assert limits == [forces] * 4 if forces else 1 < min(limits) < max(limits) < 5  # a few times their loads
    assert miss(made(tmp_path, gentle=False)) < 0.004


def test_a_servo_s_gains_follow_from_its_inertia_and_its_load(tmp_path):
    gantry = "".join(
        f'<body><joint name="{name}" type="slide" axis="{axis}" range="-0.3 0.3"/>'
        f'<geom size="0.01" mass="{mass}" contype="0" conaffinity="0"/>'
        for name, axis, mass in (("x", "1 0 0", 1), ("y", "0 1 0", 1), ("z", "0 0 1", 2))
    )
    (tmp_path / "arm.xml").write_text(
        f'<mujoco><worldbody>{gantry}<site name="tip"/>{"</body>" * 3}</worldbody></mujoco>'
    )
    added = servos(attempt("reach", tmp_path / "arm.xml"))
    assert added["x"]["kp"] == 4 * 30**2
    assert added["z"]["kp"] == pytest.approx(2 * 9.81 / 0.005, rel=0.01)
    assert added["x"]["kv"] == pytest.approx(2 * np.sqrt(3600 * (4 + added["x"]["armature"])), rel=0.01)


@pytest.mark.parametrize(
    "changes", [('kp="60"', 'kp="2"'), ('armature="0.02"', 'armature="0.2" frictionloss="30"')], ids=["sags", "sticks"]
)
def test_a_servo_that_sags_or_sticks_is_replaced_under_its_name(changes, tmp_path):
    assert miss(her.make_env(written(tmp_path, model=edited(ARM, *changes))).unwrapped) > 0.02
    assert "lift" in servos(new(tmp_path, "push", *changes))
    env = made(tmp_path, gentle=False)
    assert miss(env) < 0.008
    assert env.scene.layout.actuators == ["pan motor", "lift motor", "elbow motor", "wrist motor"]


def test_servos_are_replaced_if_the_tip_sags_by_half_the_object_though_no_joint_strays_far(tmp_path):
    task = new(tmp_path, "pick", 'kp="60"', 'kp="10"', 'range="0 0.035"', 'range="0 0.02"')
    assert task["object"][0]["size"] == 0.02  # the tip sags by 0.013
    assert "lift" in servos(task)


def test_fingers_that_lag_get_new_servos(tmp_path):
    slow = ('<joint name="left"', '<joint name="left" damping="80"')
    model = mujoco.MjModel.from_xml_string(edited(ARM, *slow))
    jaw = model.actuator("jaw")
    assert lag(model, jaw.id) == pytest.approx((80 - jaw.biasprm[2]) / 400)
    assert list(servos(new(tmp_path, "reach", *slow))) == ["left"]


def test_a_sound_arm_is_left_as_it_is_and_starts_above_the_work_whatever_its_keyframe(tmp_path):
    key = '<keyframe><key qpos="0 -1.6 0.1 0 0 0"/></keyframe></mujoco>'
    task = new(tmp_path, "push", "</mujoco>", key)
    assert not {"servos", "exclude", "release"} & set(task)
    above = np.mean(task["object"][0]["start"], 0) + np.array([0, 0, 1.5 * task["object"][0]["size"]])
    env = made(tmp_path)
    np.testing.assert_allclose(
        env.scene.anatomy.chain.positions(np.array([env.scene.layout.ready]))[0], above, atol=0.002
    )
    assert 0.05 < env.reset(seed=0)[0]["observation"][2] < 0.1
    files = (
        written(tmp_path, heading + PUSH, edited(ARM, "</mujoco>", key))
        for heading in ('format_version = 2\narm_start = "ready"\n', "")
    )
    heights = [her.make_env(file).reset(seed=0)[0]["observation"][2] for file in files]
    assert heights == pytest.approx([0.06, 0.525], abs=0.003)


def test_parts_with_no_names_get_them_and_a_mocap_weld_is_released(tmp_path):
    bare = re.sub(r' name="(\w+ motor|jaw|tip|lower)"', "", ARM)
    bare = edited(
        bare,
        "<worldbody>",
        '<worldbody><body name="handle" mocap="true"/>',
        COUPLING,
        f'{COUPLING}<weld body1="handle" body2="hand"/>',
    )
    task = new(tmp_path, "push", ARM, bare)
    assert (task["effector"], task["gripper"], task["release"]) == ("hand", "left", ["equality 1"])
    layout = made(tmp_path).scene.layout
    assert (layout.actuators, list(layout.held)) == (["pan", "lift", "elbow", "wrist"], ["left"])


def test_of_two_arms_it_uses_the_one_that_holds_the_effector_and_the_other_stays_put(tmp_path):
    both = mujoco.MjSpec()
    both.option.timestep, both.option.integrator = 0.005, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for side, y in (("a/", 0), ("b/", 0.6)):
        both.attach(
            mujoco.MjSpec.from_string(edited(ARM, ACTUATORS, "")),
            prefix=side,
            frame=both.worldbody.add_frame(pos=[0, y, 0]),
        )
    task = new(tmp_path, "push", ARM, both.to_xml(), options=["--effector", "b/tip"])
    assert task["gripper"] == "b/right"
    assert np.mean(task["object"][0]["start"], 0)[1] == pytest.approx(0.6, abs=0.05)
    env = made(tmp_path, gentle=False)
    assert miss(env) < 0.004
    assert abs(env.data.joint("a/lift").qpos[0]) < 0.01


RIM = "".join(f'<geom type="box" size="0.3 0.004 0.02" pos="0.35 {y} 0.02"/>' for y in (-0.05, 0.25))


@pytest.mark.parametrize(
    ("mount", "world", "surface", "inside"),
    [
        ('pos="1 2 0.7" euler="0 0 2.4"', FLOOR, 0.7, lambda x, y: (y - 2) - (x - 1) > 0),
        ('pos="0 0 0.05" euler="0 0.4 0"', FLOOR, 0, lambda x, y: x > 0),
        ('pos="0 0 0.25" euler="0 1.5708 0"', FLOOR, 0, lambda x, y: x > 0),
        ('pos="0 0 0.42" euler="3.1416 0 0"', FLOOR, 0, lambda x, y: True),
        ('pos="0 0 2" euler="3.1416 0 0"', "<worldbody>", None, lambda x, y: True),
        ("", FLOOR + RIM, 0, lambda x, y: not -0.06 < y < -0.04),
        ("", '<worldbody><geom type="box" size="0.2 0.2 0.02" pos="0.27 0 0.01"/>', 0.03, lambda x, y: x > 0.07),
    ],
    ids=["raised and turned", "tilted", "wall", "ceiling", "ceiling with no floor", "bin", "bench"],
)
def test_the_region_is_on_a_surface_that_the_arm_reaches_however_it_is_mounted(mount, world, surface, inside, tmp_path):
    ranges = (
        'range="-1.7 0.8"',
        'range="-2.6 2.6"',
        'range="0 2.6"',
        'range="-2.6 2.6"',
        'range="-1 2"',
        'range="-2 2"',
    )
    task = new(tmp_path, "push", BASE, f'<body name="base" {mount}>', "<worldbody>", world, *ranges)
    (cube,) = task["object"]
    low, high = np.array(cube["start"])
    assert ("table" in task) == (surface in (None, 0.7))
    assert low[2] - cube["size"] / 2 == pytest.approx(task["table"] if surface is None else surface, abs=1e-3)
    assert all(inside(x, y) for x, y, _ in np.linspace(low, high, 50))
    assert low[2] < 1.9


GRIPPERS = {
    "one jaw": (ONE_JAW, ["m5"]),
    "one jaw with too wide a range": ((*ONE_JAW, 'kp="5"', 'kp="5" inheritrange="0" ctrlrange="-3 3"'), ["m5"]),
    "a servo each": (
        (
            COUPLING,
            "",
            '"0 -1 0" range="0 0.035"',
            '"0 1 0" range="-0.035 0"',
            JAW,
            JAW + JAW.replace("jaw", "m6").replace("left", "right"),
        ),
        ["jaw", "m6"],
    ),
    "a loose finger": ((COUPLING, ""), ["jaw", "right"]),
    "tendon": (
        ("<equality>", f"{TENDON}<equality>", JAW, '<position name="m5" tendon="both" kp="200" inheritrange="0"/>'),
        ["m5"],
    ),
    "tendon by force": (
        ("<equality>", f"{TENDON}<equality>", JAW, '<motor tendon="both" ctrlrange="-9 9"/>'),
        ["left", "right"],
    ),
    "four-bar": (
        (FINGERS, four_bar("left", 1) + four_bar("right", -1), COUPLING, COUPLING + LOOPS, JAW, ""),
        ["right"],
    ),
    "overlap at zero": (
        (
            '"0.07 0.004 0"',
            '"0.07 -0.002 0"',
            '"0.07 -0.004 0"',
            '"0.07 0.002 0"',
            'range="0 0.035"',
            'range="0.006 0.04"',
        ),
        ["jaw"],
    ),
}


@pytest.mark.parametrize("name", GRIPPERS)
def test_a_gripper_is_found_by_how_it_moves(name, tmp_path):
    changes, actuators = GRIPPERS[name]
    task = new(tmp_path, "pick", *changes)
    assert [one["actuator"] for one in task["fingers"]] == actuators
    env = made(tmp_path, delay=0, gentle=False)  # a gentle hand closes only around an object
    assert env.scene.layout.joints == ["pan", "lift", "elbow", "wrist"]
    assert env.simulator.control.actuators[4:] == actuators
    assert env.data.joint("left").qpos[0] > 0.02
    for _ in range(25):
        env.step(np.array([0, 0, 0, -1]))
    assert abs(env.data.joint("left").qpos[0]) < 0.015


def test_a_loose_finger_is_named_with_the_coupling_that_saves_its_servo(tmp_path, capsys):
    written(tmp_path, model=edited(ARM, COUPLING, ""))
    assert main(["new", "reach", "--model", str(tmp_path / "arm.xml"), "--out", str(tmp_path / "loose.toml")]) == 0
    coupling = re.search("drives right.*(<equality>.*</equality>)", capsys.readouterr().out)[1]
    assert "servos" not in new(tmp_path, "pick", COUPLING, "", "</mujoco>", f"{coupling}</mujoco>")


def test_a_wrist_is_no_jaw_and_a_wide_tip_gets_a_larger_box(tmp_path):
    narrow = new(tmp_path, "push", *NO_GRIPPER)
    wide = new(tmp_path, "push", *NO_GRIPPER, '0.08 0 0"', '0.07 0 0" size="0.04"')
    assert "gripper" not in narrow | wide
    assert len(narrow["posture"]) == 4
    assert wide["object"][0]["size"] > 1.3 * narrow["object"][0]["size"]


@pytest.mark.parametrize(
    ("mass", "friction", "name"),
    [(0.03, 0, "brick"), (0.03, 0.01, "cube"), pytest.param(50, 0, "cube", marks=pytest.mark.slow)],
)
def test_the_model_s_own_object_is_used_if_it_is_real_and_the_script_can_lift_it(mass, friction, name, tmp_path):
    brick = '<body name="brick" pos="0 0.4 0.015">'
    brick += f'<joint type="free" damping="0" armature="0" frictionloss="{friction}"/>'
    brick += f'<geom type="box" size=".015 .015 .015" mass="{mass}"/></body>'
    assert new(tmp_path, "pick", "<worldbody>", FLOOR + brick)["object"][0]["name"] == name


def test_a_wrist_that_a_linkage_keeps_pointing_down_reaches_its_goals(tmp_path):
    task = new(tmp_path, "reach", WRIST, "", "<equality>", LEVEL.replace("ANGLE", "1.5708"))
    assert (task["effector"], list(servos(task)), "release" in task) == ("tip", ["wrist"], False)


SWAP = '<geom type="box" size="0.022 0.004 0.01"/>'
CAGE = '<worldbody><geom type="box" size="1 1 1" pos="0 0 0.2" contype="1"/>'
ENDLESS = (*ONE_JAW, ' range="0 1.2"', "", 'kp="5"', 'kp="5" inheritrange="0" ctrlrange="0 1.2"')
WEAK = ('name="lift motor"', 'name="lift motor" forcerange="-0.05 0.05"')
SUCKER = ("</actuator>", '<adhesion name="suck" body="hand" ctrlrange="0 1"/></actuator>')
PLATE = (
    *NO_GRIPPER,
    '<geom fromto="0.04 0 0 0.08 0 0"/>',
    '<geom type="box" size="0.004 0.1 0.1" pos="0.08 0 0" mass="0.02"/>',
)
GHOST = 'contype="0" conaffinity="0"'
REMEDIES = {  # the kind, the faulty model and options, the message, and the same after following it
    "free base": (
        "reach",
        (BASE, BASE + "<freejoint/>"),
        "",
        "free or ball joint joint 0.*Remove that joint",
        ("reach", (), ""),
    ),
    "no arm": ("reach", (ARM, "<mujoco/>"), "", "holds no arm", ("reach", (), "")),
    "fixed effector": ("reach", (), "--effector base", "No joint moves base", ("reach", (), "--effector hand")),
    "short chain": ("reach", (), "--effector turret", "joints pan bring.*--effector", ("reach", (), "--effector tip")),
    "weak": ("reach", WEAK, "", "joint lift stays.*limit of 0.05.*Raise", ("reach", (*WEAK, "0.05", "5"), "")),
    "sprung": (
        "reach",
        ('<joint name="elbow"', '<joint name="elbow" stiffness="200"'),
        "",
        "joint elbow stays.*no force limit.*Remove the spring",
        ("reach", (), ""),
    ),
    "linkage": (
        "reach",
        (WRIST, "", "<equality>", LEVEL.replace("ANGLE", "0")),
        "",
        "couples lift, elbow, wrist",
        ("reach", (WRIST, ""), ""),
    ),
    "ghost": (
        "push",
        (*NO_GRIPPER, '0.08 0 0"', f'0.08 0 0" {GHOST}', '0 0.04 0 0"', f'0 0.04 0 0" {GHOST}'),
        "",
        "Nothing on.*hand",
        ("push", NO_GRIPPER, ""),
    ),
    "no gripper": ("pick", NO_GRIPPER, "", "use `her new push`", ("push", NO_GRIPPER, "")),
    "unseen jaw": ("pick", ENDLESS, "", "with --gripper", ("pick", ENDLESS, "--gripper left")),
    "no joint": ("reach", SUCKER, "--gripper suck", "suck drives no joint", ("reach", SUCKER, "--gripper left")),
    "ghost fingers": (
        "pick",
        (SWAP, SWAP.replace("/>", f" {GHOST}/>")),
        "",
        "left, right part the fingertips",
        ("pick", (), ""),
    ),
    "slippery": (
        "pick",
        (SWAP, SWAP.replace("/>", ' priority="1" condim="1"/>')),
        "",
        "only.*fingers on left, right",
        ("pick", (), ""),
    ),
    "plate": ("push", PLATE, "", "only.*Give hand a narrow tip", ("push", NO_GRIPPER, "")),
    "buried": ("reach", ("<worldbody>", CAGE), "", "take away what is in its way", ("reach", (), "")),
}


LONG = ("short chain", "buried", "slippery", "plate")  # everything is tried before they are refused


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG)) for name in REMEDIES])
def test_a_refusal_names_the_part_at_fault_and_its_remedy_works(name, tmp_path):
    kind, changes, options, message, (next_kind, mended, next_options) = REMEDIES[name]
    new(tmp_path, kind, *changes, options=options.split(), refused=message)
    new(tmp_path, next_kind, *mended, options=next_options.split())


@pytest.mark.parametrize(
    ("line", "message", "mended"),
    [
        ("posture = [0, 1]", "one number for each of the joints pan, lift, elbow, wrist", "posture = [0, -1, 1.6, 1]"),
        ('fingers = [{actuator = "jaw", closed = 0, open = 0.03}]', "gripper must name", 'gripper = "jaw"\nLINE'),
        ('servos = [{joint = "pan", kp = 9}, {joint = "pan"}]', "same joint", 'servos = [{joint = "pan", kp = 9}]'),
        ('servos = [{joint = "pna", kp = 9}]', "no joint named pna", 'servos = [{joint = "pan", kp = 9}]'),
        ('servos = [{joint = "pan", kd = 9}]', r"no key servos\.kd", 'servos = [{joint = "pan", kp = 9, kv = 1}]'),
        ('servos = [{joint = "ball", kp = 9}]', "ball is neither", ""),
        ('exclude = [["base", "uper"]]', "Did you mean upper", 'exclude = [["base", "upper"]]'),
        ('release = ["tie"]', "no equality named tie.*equality 0", 'release = ["equality 0"]'),
    ],
    ids=range(8),
)
def test_a_wrong_mend_in_a_task_file_is_named(line, message, mended, tmp_path):
    model = edited(
        ARM,
        "</worldbody>",
        '<body pos="1 1 1"><joint name="ball" type="ball"/><geom type="sphere"/></body></worldbody>',
    )
    with pytest.raises(her.InputError, match=message):
        her.make_env(written(tmp_path, f"{line}\n{PUSH}", model))
    her.make_env(written(tmp_path, f"{mended.replace('LINE', line)}\n{PUSH}", model))
