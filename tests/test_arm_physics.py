"""What a model says about its servos, contacts and keyframe holds in a task, and success is the simulator's."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest
from small_arm import ARM, GRIP, PUSH, REACH, edited, with_concave_finger, written

import her
from her.cli import main

SERVO = '<position kp="60" dampratio="1"'
JAW = '<position name="jaw" joint="left" kp="400"/>'
RANDOM = {"mass": [0.2, 5], "friction": [0.2, 2], "gain": [0.5, 1.5]}


def made(folder, text=PUSH, *changes, **keys):
    return her.make_env(written(folder, text, edited(ARM, *changes)), **keys).unwrapped


def path(env, seed=0, action=(0.3, 0.2, -0.5, -1), steps=8):
    """The observations of an episode in which any cube slides."""
    seen = [env.reset(seed=seed)[0]]
    env.data.qvel[6:7] = 0.5
    seen += [env.step(np.array(action[: env.action_space.shape[0]]))[0] for _ in range(steps)]
    return np.array([one["observation"] for one in seen])


def as_pid(extra=""):
    return SERVO, f'<pid kp="60" dampratio="1" {extra}', "<position", "<pid"


@pytest.mark.parametrize(
    "changes",
    [
        (SERVO, f'{SERVO} timeconst="0.2"'),
        (SERVO, f'{SERVO} delay="0.1" nsample="20"'),
        as_pid('slewmax="1" ki="1"'),
    ],
    ids=["timeconst", "delay", "slewmax"],
)
def test_a_servo_that_lags_starts_at_rest(changes, tmp_path):
    still = (0, 0, 0, 1)
    plain = path(made(tmp_path, GRIP), action=still)
    np.testing.assert_allclose(path(made(tmp_path, GRIP, *changes), action=still)[:, :3], plain[:, :3], atol=5e-4)


def test_a_servo_keeps_its_delay_when_the_timestep_is_shortened(tmp_path):
    model = made(tmp_path, REACH, SERVO, f'{SERVO} delay="0.1" nsample="20"', period=0.006).model
    assert model.opt.timestep == 0.003
    assert (model.actuator_history[:, 0] == 34).all()


def test_a_pid_without_an_integral_is_a_position_servo(tmp_path):
    plain = path(made(tmp_path, GRIP, **RANDOM))
    np.testing.assert_allclose(path(made(tmp_path, GRIP, *as_pid(), **RANDOM)), plain, atol=1e-6)
    assert main(["new", "push", "--model", str(tmp_path / "arm.xml"), "--out", str(tmp_path / "new.toml")]) == 0
    with pytest.raises(her.InputError, match="takes a force or a speed"):
        made(tmp_path, GRIP, *as_pid('input="vel"'), ' inheritrange="1"', "")


def test_a_keyframe_moves_a_mocap_base(tmp_path):
    key = '<keyframe><key qpos="0 -1.2 1.6 1 0 0" mpos="0.02 0.05 0.01" mquat="1 0 0 0.1"/></keyframe></mujoco>'
    env = made(tmp_path, REACH, 'name="base"', 'name="base" mocap="true"', "</mujoco>", key)
    tip = env.reset(seed=0)[0]["achieved_goal"]
    theirs = mujoco.MjModel.from_xml_path(str(tmp_path / "arm.xml"))
    data = mujoco.MjData(theirs)
    mujoco.mj_resetDataKeyframe(theirs, data, 0)
    mujoco.mj_kinematics(theirs, data)
    np.testing.assert_allclose([tip, env.data.site("tip").xpos], [data.site("tip").xpos] * 2, atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        ('<geom type="capsule"', '<geom mass="0.5" type="capsule"'),
        ('<geom type="capsule"', '<geom friction="0 0 0" condim="1" type="capsule"'),
        ('<geom type="capsule"', '<geom contype="0" conaffinity="0" type="capsule"'),
        ('<geom type="capsule"', '<geom margin="0.01" solref="0.3 1" quat="1 0.1 0 0" type="capsule"'),
        ("<compiler", '<compiler boundmass="0.5" boundinertia="0.001"'),
    ],
    ids=["mass", "friction", "masks", "others", "compiler"],
)
def test_the_added_table_and_box_take_none_of_the_model_s_defaults(changes, tmp_path):
    env = made(tmp_path, PUSH, *changes)
    assert env.model.body("cube").mass == pytest.approx(700 * 0.03**3)
    np.testing.assert_allclose(path(env, action=(0, 0, 1))[:, 3:6], path(made(tmp_path), action=(0, 0, 1))[:, 3:6])


def test_an_arm_with_collision_masks_of_its_own_touches_the_added_box(tmp_path):
    env = made(tmp_path, PUSH, '<geom type="capsule"', '<geom contype="4" conaffinity="4" type="capsule"')
    env.data.joint("cube").qpos[:3] = env.data.body("left").xpos
    mujoco.mj_forward(env.model, env.data)
    assert {env.model.body(name).id for name in ("cube", "left")} in map(
        set, env.model.geom_bodyid[env.data.contact.geom]
    )


def test_a_finger_s_slices_take_none_of_the_model_s_defaults(tmp_path):
    plain = her.make_env(written(tmp_path, GRIP, with_concave_finger())).unwrapped.model
    model = edited(with_concave_finger(), "<default>", '<default><mesh scale="3 3 3"/>')
    np.testing.assert_allclose(her.make_env(written(tmp_path, GRIP, model)).unwrapped.model.mesh_vert, plain.mesh_vert)


@pytest.mark.parametrize(
    ("drive", "coefficient", "targets"),
    [
        ('joint="left" gear="2"', 1, (0, 0.07)),
        ('joint="left" gear="-1"', 1, (0, -0.035)),
        ('tendon="both"', 1, (0, 0.07)),
        ('tendon="both" gear="4"', -0.5, (0, -0.14)),
    ],
)
def test_a_gripper_without_a_range_of_its_own_opens_fully(drive, coefficient, targets, tmp_path):
    joints = "".join(f'<joint joint="{side}" coef="{coefficient}"/>' for side in ("left", "right"))
    jaw = f'<position name="jaw" {drive} kp="20" inheritrange="0"/>'
    env = made(
        tmp_path, GRIP, JAW, jaw, "<equality>", f'<tendon><fixed name="both">{joints}</fixed></tendon><equality>'
    )
    assert env.scene.layout.gripper.targets == pytest.approx(targets)
    assert env.data.joint("left").qpos[0] == pytest.approx(0.035, abs=1e-3)


def test_friction_is_drawn_for_contact_pairs_too(tmp_path):
    own = '<geom name="top" type="plane" size="1 1 1"/><body name="cube" pos="0.2 0 0.015"><freejoint/>'
    own += '<geom name="cube" type="box" size=".015 .015 .015"/></body></worldbody>'
    own += '<contact><pair geom1="top" geom2="cube" friction="0.4 0.4"/></contact>'
    text = edited(PUSH, "table = 0.0", "", "size = 0.03", "")
    for factor in (0.5, 1):
        places = path(made(tmp_path, text, "</worldbody>", own, friction=factor), action=(0, 0, 1))[:, 3]
        assert places[-1] - places[0] == pytest.approx(0.5**2 / (2 * 0.4 * factor * 9.81), rel=0.15)


def test_success_is_judged_where_the_effector_really_is(tmp_path):
    play = '<joint name="play" axis="0 1 0" range="-0.045 0.045"/><joint name="lift"'
    env = made(tmp_path, REACH, '<joint name="lift"', play, tolerance=0.005)
    read = path(env, action=(0, 0, 0), steps=30)[-1, :3]
    mujoco.mj_kinematics(env.model, env.data)
    real = env.data.site("tip").xpos.copy()
    assert np.linalg.norm(read - real) > 0.008
    for goal, reached in ((read, False), (real, True)):
        env.goal = goal
        seen, reward, _, _, info = env.step(np.zeros(3))
        assert info["is_success"] == reached
        assert reward == env.compute_reward(seen["achieved_goal"], goal, info) == reached - 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["copy", "pickle"])
def test_a_copied_environment_draws_the_same_physics(clone, tmp_path):
    env = made(tmp_path, GRIP, **RANDOM)
    path(env)
    twin = clone(env)
    np.testing.assert_equal(twin.step(np.ones(4)), env.step(np.ones(4)))
    np.testing.assert_array_equal(path(twin, 3), path(env, 3))


def test_an_edit_to_a_model_acts_there_and_nowhere_else(tmp_path):
    env, other = made(tmp_path), made(tmp_path)
    plain = path(other)
    env.model.geom_friction *= 0.5
    np.testing.assert_array_equal(path(env), path(made(tmp_path, friction=0.5)))
    env.model.opt.gravity[2] = -1
    np.testing.assert_array_equal([path(other), path(made(tmp_path))], [plain, plain])


def test_environments_in_threads_play_as_they_do_alone(tmp_path):
    envs = [made(tmp_path, **RANDOM) for _ in range(3)]

    def play(seed):
        return path(envs[seed], seed, steps=50)

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(play, range(3))), list(map(play, range(3))))
