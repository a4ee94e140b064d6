"""Objects, poses, containers, joints and obstacles in task files, on the examples' small arm."""

import functools
import shutil
import tomllib

import helpers
import mujoco
import numpy as np
import pytest
import trimesh
from helpers import ROOT, train
from judges import JUDGES
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from small_arm import EXACT, edited

import her
from her import aids
from her.agents.hindsight.parts import Parts
from her.aids.stages import StagedGoals
from her.arms.model.convex import convex_pieces
from her.cli import main
from her.engine.comm import Communicator
from her.envs.rollout import Episode
from her.envs.task import Task
from her.planners.carry import Carry
from her.run.resolution import resolve

JOBS = ROOT / "docs/examples/jobs"
UP = np.eye(3)[2]
TINY = {"steps": 150, "episodes_per_cycle": 2, "updates_per_cycle": 2, "eval_episodes": 1, "eval_every": 10**6}


@functools.cache
def example(name):
    return her.make_env(JOBS / f"{name}.toml", **EXACT).unwrapped


@pytest.fixture
def variant(tmp_path):
    def make(name, *changes, model=(), **kwargs):
        folder = shutil.copytree(JOBS, tmp_path / "jobs", dirs_exist_ok=True)
        (folder / "task.toml").write_text(edited((JOBS / f"{name}.toml").read_text(), *changes))
        if model:
            (folder / model[0]).write_text(edited((JOBS / model[0]).read_text(), *model[1:]))
        return her.make_env(folder / "task.toml", **EXACT | kwargs).unwrapped

    return make


def put(env, name, place, yaw=0.0, tilt=0.0):
    quat = Rotation.from_euler("xz", [tilt, yaw]).as_quat(scalar_first=True)
    env.data.joint(name).qpos, env.data.joint(name).qvel = [*place, *quat], 0


def wait(env, periods=8):
    """With the hand going up, out of the way. Returns the last step."""
    action = np.eye(4)[2, : env.action_space.shape[0]]
    for _ in range(periods):
        step = env.step(action)
    mujoco.mj_forward(env.model, env.data)
    return step


def go(env, place, grip, periods=25):
    for _ in range(periods):
        target = env.simulator.control.chain.positions(env.simulator.control.commanded)[0]
        step = env.step(np.append(np.clip(20 * (place - target), -1, 1), grip))
        if step[2]:
            break
    return step


def test_every_example_is_short_and_has_a_judge():
    files = {file.stem: len(file.read_text().splitlines()) for file in JOBS.glob("*.toml")}
    assert files.keys() == JUDGES.keys() and max(files.values()) < 25


@pytest.mark.parametrize(
    ("name", "spread", "height"),
    [("bin", 0.09, 0.06), ("stack", 0.02, 0.047), ("peg", 0.003, 0.055), ("tee", 0.012, 0.013)],
)
def test_the_success_flag_agrees_with_a_judge_that_shares_no_code(name, spread, height):
    env, rng, verdicts = example(name), np.random.default_rng(0), []
    for seed in range(14):
        goal = env.reset(seed=seed)[0]["desired_goal"]
        wait(env, 3 * (name != "tee") or 1)
        yaw = goal[3] + rng.uniform(-0.3, 0.3) if name == "tee" else rng.uniform(-3, 3)
        put(env, env.scene.layout.parts[0], [*goal[:2] + rng.uniform(-spread, spread, 2), height], yaw)
        seen, reward, _, _, info = wait(env, 3 if name == "tee" else 10)
        assert info["is_success"] == JUDGES[name](env.model, env.data, goal) == (reward == 0)
        assert reward == env.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
        verdicts.append(info["is_success"])
    assert 2 <= sum(verdicts) <= 12


@pytest.mark.parametrize(("offset", "height", "tilt"), [(0.043, 0.025, 0), (0.021, 0.05, 0), (0, 0.035, np.pi / 2)])
def test_a_peg_beside_its_hole_or_across_it_is_not_in_it(offset, height, tilt, variant):
    env = variant("peg", tolerance=0.05)
    x, y, *_ = env.reset(seed=0)[0]["desired_goal"]
    wait(env, 3)
    put(env, "peg", [x + offset, y, height], tilt=tilt)
    assert wait(env, 3)[1] == -1
    put(env, "peg", [x, y, 0.025])
    assert wait(env, 3)[1] == 0


def test_a_cube_is_in_the_bin_only_once_it_is_let_go_and_hindsight_knows_that():
    env = example("bin")
    goal = env.reset(seed=0)[0]["desired_goal"]
    cube = env.data.joint("cube").qpos[:3].copy()
    go(env, cube, 1), go(env, cube, -1, 8), go(env, cube + 0.08 * UP, -1, 10), go(env, goal[:3] + 0.07 * UP, -1)
    held, reward, _, _, holding = go(env, goal[:3], -1)
    assert np.linalg.norm(held["achieved_goal"][:3] - goal[:3]) < 0.01 and reward == -1
    go(env, goal[:3], 1, 4)
    free, reward, _, _, info = go(env, goal[:3] + 0.08 * UP, 1, 15)
    assert reward == 0 and JUDGES["bin"](env.model, env.data, goal)
    held, free = held["achieved_goal"], free["achieved_goal"]
    achieved, goals = np.array([held, held, free]), np.array([held, free, free])
    assert env.compute_reward(achieved, goals, [holding, holding, info]).tolist() == [0, -1, 0]
    assert (
        env.compute_reward(achieved, goals, None).tolist()
        == env.robot.scores(np, achieved, goals)[0].tolist()
        == [0, -1, 0]
    )


def test_a_goal_follows_a_free_container_whose_mesh_keeps_its_hollow(variant, tmp_path):
    profile = [(0, 0), (0.05, 0), (0.05, 0.03), (0.045, 0.03), (0.045, 0.005), (0, 0.005)]
    trimesh.creation.revolve(profile, sections=12).export(tmp_path / "cup.stl")
    cup = '\n[[object]]\nname = "cup"\nmesh = "../cup.stl"\nstart = [[0.22, 0.1, 0.015], [0.24, 0.12, 0.015]]\n'
    env = variant("bin", '"bin.xml"', '"arm.xml"', 'inside = "bin"\n', 'inside = "cup"\n' + cup)
    env.reset(seed=0)
    put(env, "cup", [0.27, 0.08, 0.015], yaw=1)
    put(env, "cube", [0.28, 0.09, 0.04])
    seen, reward, *_ = wait(env)
    np.testing.assert_allclose(seen["desired_goal"][:3], [0.27, 0.08, 0.02], atol=0.002)
    assert reward == 0 and env.data.body("cube").xpos[2] == pytest.approx(0.02, abs=0.002)


def test_convex_pieces_have_the_volume_of_a_shape_with_square_corners():
    tee = trimesh.load(JOBS / "tee.obj")
    pieces = convex_pieces(tee.triangles)
    assert len(pieces) == 2 and sum(ConvexHull(one).volume for one in pieces) == pytest.approx(0.025 * 0.0028)
    assert len(convex_pieces(trimesh.creation.icosphere(2).triangles)) == 1


@pytest.mark.parametrize(
    ("shape", "right"),
    [
        ('mesh = "tee.obj"', [0]),
        ("size = [0.05, 0.03, 0.025]", [0, 2]),
        ("size = [0.03, 0.03, 0.025]", [0, 1, 2, 3]),
    ],
)
def test_a_pose_goal_counts_the_object_s_symmetry(shape, right, variant):
    env = variant("tee", 'mesh = "tee.obj"', shape)
    goal = env.reset(seed=0)[0]["desired_goal"]
    turns = np.array([[quarter * np.pi / 2 + miss for quarter in range(4)] for miss in (-0.19, 0.21)])
    achieved = goal + turns[:, :, None] * [0, 0, 0, 1]
    for rewards in (env.compute_reward(achieved, goal, None), env.robot.scores(np, achieved, goal)[0]):
        assert np.argwhere(rewards == 0).tolist() == [[0, quarter] for quarter in right]


def test_a_round_object_has_no_yaw_and_any_object_has_its_mass(variant):
    env = variant("tee", 'mesh = "tee.obj"', 'shape = "sphere"\nsize = 0.025\nmass = 0.3')
    assert env.goal.shape == (3,) and env.model.body("tee").mass[0] == pytest.approx(0.3)
    assert env.model.body("tee").inertia == pytest.approx([0.4 * 0.3 * 0.0125**2] * 3, rel=1e-4)


def test_starts_vary_and_the_wrist_turns_to_meet_the_object():
    env, starts = example("block"), []
    for seed in range(6):
        effector = env.reset(seed=seed)[0]["observation"][:3]
        block = env.data.joint("block").qpos[:3].copy()
        go(env, block, 1, 40)
        mujoco.mj_forward(env.model, env.data)
        long, across = env.data.body("block").xmat[::3], env.data.body("hand").xmat[1::3]
        assert abs(long @ across) < 0.1 and np.linalg.norm(env.data.site("tip").xpos - block) < 0.005
        starts.append([*effector[:2], long[0]])
    assert (np.ptp(starts, axis=0) > [0.05, 0.05, 1]).all()


@pytest.mark.parametrize("name", ["drawer", "door"])
def test_a_joint_s_goal_is_where_its_handle_then_is(name):
    env = example(name)
    goal = env.reset(seed=1)[0]["desired_goal"]
    verdicts = []
    for position in np.linspace(*env.model.joint(name).range, 25):
        env.data.joint(name).qpos = position
        seen, reward, *_ = wait(env, 2)
        np.testing.assert_allclose(seen["achieved_goal"], env.data.site("knob").xpos, atol=1e-6)
        assert (reward == 0) == JUDGES[name](env.model, env.data, goal)
        verdicts.append(reward == 0)
    assert 0 < sum(verdicts) < 8


def test_a_hand_stays_open_and_above_the_furniture_until_it_is_over_the_handle():
    env = example("drawer")
    env.reset(seed=1)
    knob, fingers = env.data.site("knob").xpos.copy(), env.simulator.control.fingers
    for height in (0.05, 0):
        go(env, knob + np.array([0, 0.05, height]), -1)
    assert env.data.site("tip").xpos[2] > 0.055 and fingers.asked[0] == 1  # the cabinet is 0.049 high
    np.testing.assert_allclose(env.simulator.poses(np.arange(1))[0, 0, :3], knob, atol=1e-4)
    go(env, knob, -1, 40)
    assert fingers.gripping[0]


def test_a_cube_s_goal_is_in_the_drawer_as_that_is_to_be():
    cube, knob = example("tidy").reset(seed=0)[0]["desired_goal"].reshape(2, 4)
    np.testing.assert_allclose([cube[:3], knob[:3]], [[0.24, 0.06, 0.023], [0.24, -0.04, 0.032]], atol=1e-3)


def test_touching_an_obstacle_fails_the_episode_and_going_over_it_does_not():
    env = example("wall")
    for height, touches in ((0.05, True), (0.1, False)):
        env.reset(seed=0)
        go(env, np.array([0.22, -0.09, height]), 1)
        seen, reward, ended, _, info = go(env, np.array([0.22, 0.09, height]), 1)
        assert ended == info["touched"] == env.compute_terminated(None, None, info) == touches and reward == -1
        assert env.compute_reward(seen["achieved_goal"], seen["achieved_goal"], info) == -touches
    env.reset(seed=0)
    put(env, "cube", [0.22, -0.024, 0.03])
    env.data.joint("cube").qvel[1] = 1  # it bounces off within the period
    assert env.step(np.zeros(4))[2]


def test_an_object_is_led_up_across_and_down():
    planner, goal = Carry([0.1], 0.02, lets_go=True), np.array([[0.2, 0.1, 0.02, 0.05]] * 4)
    places = np.array([[0.1, 0, 0.02, 0], [0.1, 0, 0.09, 0], [0.19, 0.1, 0.1, 0], [0.19, 0.1, 0.07, 0]])
    expected = [[0.1, 0, 0.1, 0], [0.2, 0.1, 0.1, 0], [0.2, 0.1, 0.02, 0], [0.2, 0.1, 0.02, 0.05]]
    assert planner.next_goals(np, places, goal).tolist() == expected


def controlled(env, robot):
    """One step's arguments, as a user would give them."""
    joints = {name: env.data.joint(name).qpos[0] for name in robot.joints}
    goals = {}
    for mark in filter(lambda mark: mark.handle, env.robot.marks()):
        name = mark.name.removesuffix("'s goal")
        goals[name] = 0.07 - mark.position[1] if name == "drawer" else [*mark.position, *mark.orientation]
    return joints, {name: env.data.joint(name).qpos for name in robot.objects}, goals


@pytest.mark.parametrize(
    "name", ["tidy", "tee", *(pytest.param(name, marks=pytest.mark.slow) for name in ("stack", "wall", "drawer"))]
)
def test_a_job_trains_in_the_batched_simulator_and_acts_alike_everywhere(name, tmp_path):
    assert Task(str(JOBS / f"{name}.toml")).batched
    run = train(str(JOBS / f"{name}.toml"), tmp_path / "run", **TINY, env_kwargs={"horizon": 20}).out
    env = her.make_env(run / "task/task.toml", **EXACT).unwrapped
    policy, robot = her.load_policy(run), her.Controller(run)
    seen = env.reset(seed=3)[0]
    for _ in range(10):
        targets = robot.act(*controlled(env, robot))
        seen = env.step(policy.act(seen))[0]
        assert targets == pytest.approx({key: env.data.actuator(key).ctrl[0] for key in targets}, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bin", "two-in-bin", "tee"])
def test_a_job_s_policy_is_exported_and_drawn(name, tmp_path):
    import onnxruntime

    run = train(str(JOBS / f"{name}.toml"), tmp_path / "run", **TINY, env_kwargs={"horizon": 10}).out
    assert main(["export", str(run), "--out", str(tmp_path / "policy.onnx")]) == 0
    helpers.run("render", run, "--episodes=1", "--size=64", "--out", tmp_path / "film.gif")
    assert (tmp_path / "film.gif").read_bytes().startswith(b"GIF")
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), her.load_policy(run)
    seen = example(name).reset(seed=0)[0]
    given = {key: values[None] for key, values in seen.items()} | {"memory": np.zeros((1, policy.memory_size))}
    actions = session.run(None, {key: values.astype(np.float32) for key, values in given.items()})[0]
    np.testing.assert_allclose(actions[0], policy.act(seen), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bin", "wall"])
def test_a_wrapped_job_passes_the_checks_of_its_reward(name, tmp_path, capsys):
    train(str(JOBS / f"{name}.toml"), tmp_path, **TINY, wrapper=["gymnasium.wrappers:RecordEpisodeStatistics"])
    assert "warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_job_trains_on_two_ranks_and_resumes(tmp_path):
    options = ["--env", JOBS / "tidy.toml", "--env-kwargs=horizon=10", "--eval-episodes=2", "--episodes-per-cycle=2"]
    helpers.run("train", *options, "--steps=80", "--out", tmp_path, ranks=2)
    assert her.train(her.Config(resume=tmp_path, steps=120)).policy.planners[0].order in ((0, 1), (1, 0))


@pytest.mark.slow
@pytest.mark.learns
def test_a_drawer_is_learnt_with_no_settings(tmp_path):
    assert train(str(JOBS / "drawer.toml"), tmp_path, {}, steps=12_000, eval_every=10**6).success_rate >= 0.7


def test_each_kind_of_goal_has_its_marks_and_can_be_moved():
    roles = {name: {mark.role for mark in example(name).robot.marks()} for name in ("bin", "wall", "tee")}
    assert "container" in roles["bin"] and "obstacle" in roles["wall"] and "tolerance" in roles["tee"]
    (room,) = (mark for mark in example("bin").robot.marks() if mark.role == "container")
    np.testing.assert_allclose([room.position, room.size], [[0.22, 0.13, 0.0195], [0.11, 0.13, 0.031]], atol=0.002)
    example("tee").robot.move_goal("tee's goal", [0.2, 0, 0.0125], [np.cos(0.5), 0, 0, np.sin(0.5)])
    example("drawer").robot.move_goal("drawer's goal", [0.3, 0, 0.1], [1, 0, 0, 0])
    np.testing.assert_allclose(
        [*example("tee").goal, *example("drawer").goal], [0.2, 0, 0.0125, 1, 0.24, 0, 0.032], atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "changes", "model", "message"),
    [
        ("tee", ("goal_yaw = [-3.14, 3.14]", "goal_yaw = [-180, 180]"), (), "tee's goal_yaw seems to be in degrees"),
        ("tee", ("angle_tolerance = 0.2", "angle_tolerance = 10"), (), "10 degrees are 0.175"),
        ("door", ("goal = [0, 1.5]", "goal = [30, 80]"), (), "passes its range of 0 to 1.5. Give radians, not degrees"),
        ("tee", (), ("tee.obj", "0.08", "80", "0.06", "60"), "tee's mesh is far too large.*millimetres"),
        ("tee", ("tee.obj", "lost.stl"), (), "lost.stl"),
        ("peg", ("0.02, 0.02, 0.05", "0.026, 0.026, 0.05"), (), "peg does not fit inside block"),
        ("tidy", ("goal = 0.11", "goal = 0.03"), (), "on its way down it hits cabinet.*a goal at which it is open"),
        ("wall", ("goal = [[0.17, 0.06, 0.015], [0.28, 0.13, 0.015]]", 'inside = "wall"'), (), "no hollow"),
        ("drawer", (), ("drawer.xml", "0.24 0.17 0", "0.64 0.17 0"), "drawer's start is out of reach.*Move it nearer"),
        ("wall", ("0.06, 0.015], [0.28, 0.13", "0, 0.015], [0.28, 0.004"), (), "goal lies inside the obstacle wall"),
        ("wall", ('["wall"]', '["wal"]'), (), "no body named wal. Did you mean wall"),
        ("wall", ('["wall"]', '["hand"]'), (), "part of the arm"),
        ("drawer", ('"knob"', '"cabinet"'), (), "must move with drawer alone"),
        ("drawer", ('name = "drawer"', 'name = "pan"'), (), "no joint of the scene named pan"),
        ("bin", ("format_version = 2\n", ""), (), "need the line format_version = 2"),
        ("cylinder", ("0.03, 0.03, 0.04", "0.03, 0.04, 0.04"), (), r"\[diameter, diameter, height\]"),
    ],
)
def test_bad_input_gets_one_line_before_training(name, changes, model, message, variant):
    with pytest.raises(her.InputError, match=message) as error:
        variant(name, *changes, model=model)
    assert "\n" not in str(error.value)


def drafted(folder, *words):
    out = folder / "new" / "task.toml"
    assert (
        main(
            [
                "new",
                *(str(JOBS / word) if "." in word else word for word in words),
                "--out",
                str(out),
                "--scene",
                str(folder / "scene.xml"),
            ]
        )
        == 0
    )
    return tomllib.loads(out.read_text()), her.make_env(out).unwrapped


def test_her_new_opens_a_door_by_its_handle(tmp_path, capsys):
    task, _ = drafted(tmp_path, "open", "--model", "door.xml")
    assert task["joint"] == [{"name": "door", "handle": "knob", "start": [0, 0.15], "goal": [0, 1.5]}]
    assert "A script moved the joint to its goal" in capsys.readouterr().out
    assert main(["new", "open", "--model", str(JOBS / "arm.xml"), "--out", str(tmp_path / "none.toml")]) == 2
    assert "open needs a drawer, a door or a lever" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("place --model arm.xml", {"inside": "bin"}),
        ("place --model bin.xml --container bin --object bone.obj", {"inside": "bin", "name": "bone"}),
        ("push --model arm.xml --pose --object tee.obj", {"goal_yaw": [-3.14, 3.14]}),
        ("pick --model arm.xml --pose", {"goal_yaw": [-3.14, 3.14]}),
    ],
)
def test_her_new_drafts_each_job_and_its_scene_behaves_as_in_training(words, expected, tmp_path):
    task, env = drafted(tmp_path, *words.split())
    assert task["object"][0].items() >= expected.items()
    assert 0.1 <= task["randomise"]["lag"][1] * task["period"] < 0.151  # a push to a pose has longer periods
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml"))
    ends = []
    for own in (model, env.model):
        data = mujoco.MjData(own)
        data.qpos, data.ctrl = model.key("start").qpos, 0.9 * model.key("start").ctrl
        mujoco.mj_step(own, data, 60)
        ends.append(data.qpos)
    np.testing.assert_allclose(*ends, atol=1e-3)
    for name in ("actuator_forcerange", "geom_solref", "body_mass"):
        np.testing.assert_allclose(getattr(model, name), getattr(env.model, name), rtol=1e-3)


def test_the_order_that_leaves_most_parts_placed_is_the_one_that_is_kept():
    task = Task(str(JOBS / "tidy.toml"))
    settings = resolve({}, task).algorithm
    (aid,) = (
        one
        for one in Parts(settings, task, Communicator(), aids.turned_on(settings)).aids
        if isinstance(one, StagedGoals)
    )
    seen = {key: values[None] for key, values in example("tidy").reset(seed=0)[0].items()}
    tried = []
    for _ in range(12):  # only the drawer can be moved, so only an order that begins with it gets anywhere
        tried.append((planner := aid.policy_planner()).order)
        aimed = planner.lead(np, seen, np.zeros((1, 1)))[0]["desired_goal"]
        end = np.hstack([seen["achieved_goal"][:, :4], aimed[:, 4:]])
        path = {
            "achieved_goal": np.vstack([seen["achieved_goal"], end]),
            "desired_goal": seen["desired_goal"].repeat(2, 0),
        }
        aid.observe([Episode(0, path, np.zeros((1, 4)), np.zeros(1), np.zeros(1), False, [])])
    assert tried[0] == (0, 1) and 8 <= tried.count((1, 0)) < 11 and aid.order_scores.argmax() == 1
