"""Task files, `her new`, the controller and `her eval --vary`, on a small arm."""

import json
import runpy
import shutil
import tomllib

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformObservation
from helpers import ROOT, TESTS, assert_same_run, run, train
from hypothesis import given, settings
from hypothesis import strategies as st
from small_arm import ARM, EXACT, GRIP, PUSH, SHORT, TETRAHEDRON, with_concave_finger, with_mesh, written

import her
from her.agents.hindsight.needs import lacking
from her.algos import settings_class
from her.cli import main
from her.envs.source import Source
from her.envs.task import Task


@pytest.fixture(scope="module")
def drafts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafts")
    (folder / "arm.xml").write_text(ARM)
    for kind in ("reach", "push", "pick", "stack"):
        assert main(["new", kind, "--model", str(folder / "arm.xml"), "--out", str(folder / f"{kind}.toml")]) == 0
    return folder


@pytest.fixture(scope="module")
def pick_run(drafts):
    return train(str(drafts / "pick.toml"), drafts / "pick-run", **SHORT)


def test_her_new_finds_the_parts_and_keeps_an_existing_file(drafts, capsys):
    task = tomllib.loads((drafts / "pick.toml").read_text())
    assert (task["model"], task["effector"], task["gripper"], task["table"]) == ("arm.xml", "tip", "jaw", 0)
    assert task["object"][0]["goal"][1][2] > task["object"][0]["start"][1][2] + 0.05
    assert "A script carried one object to its goal" in (drafts / "pick.toml").read_text()
    assert main(["new", "pick", "--model", str(drafts / "arm.xml"), "--out", str(drafts / "pick.toml")]) == 2
    assert "exists already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "actions", "goal"), [("reach", 3, 3), ("push", 2, 3), ("pick", 4, 3), ("stack", 4, 4)]
)
@pytest.mark.filterwarnings("ignore:.*A Box observation space m")
def test_each_draft_is_a_gymnasium_task_that_the_batched_simulator_steps(kind, actions, goal, drafts):
    env = her.make_env(drafts / f"{kind}.toml")
    check_env(env.unwrapped, skip_render_check=True)
    assert (env.action_space.shape, env.observation_space["desired_goal"].shape) == ((actions,), (goal,))
    task = Task(str(drafts / f"{kind}.toml"))
    together = task.envs.reset([4, 5])
    for _ in range(5):
        together = task.envs.step(np.full((2, actions), 0.5), np.arange(2)).observations
    env.reset(seed=5)
    alone = [env.step(np.full(actions, 0.5))[0] for _ in range(5)][-1]
    assert task.batched
    np.testing.assert_allclose(together["observation"][1], alone["observation"], atol=1e-9)


@pytest.mark.learns
def test_a_drafted_reach_is_learnt_with_no_settings(drafts):
    assert train(str(drafts / "reach.toml"), drafts / "reach-run", {}, steps=2000).success_rate >= 0.95


@pytest.mark.learns
@pytest.mark.slow
def test_a_drafted_push_is_learnt_and_holds_in_the_example_loop(drafts):
    finished = train(str(drafts / "push.toml"), drafts / "push-run", {}, steps=60_000, eval_every=10**6)
    assert finished.success_rate >= 0.8
    example = runpy.run_path(str(ROOT / "docs/examples/robot_loop.py"))
    arms = [example["SimulatedArm"](finished.out, seed) for seed in range(20)]
    controller = her.Controller(finished.out)
    gaps = [example["run_episode"](controller, arm, arm.goal, sleep=lambda _: 0) - arm.goal for arm in arms]
    assert (np.linalg.norm(gaps, axis=1) < 0.03).mean() >= 0.8


OLD_STACK = GRIP.replace("goal =", 'on = "stand"\n[[object]]\nname = "stand"\nsize = 0.03\nstart =')


def test_a_stack_of_version_1_is_asked_for_on_top_of_where_its_base_starts(tmp_path):
    env, size = her.make_env(written(tmp_path, OLD_STACK), tolerance=0.015), 0.03
    seen = env.reset(seed=0)[0]
    top, base = seen["desired_goal"].reshape(2, 3)
    np.testing.assert_allclose([top - base, base], [[0, 0, size], seen["achieved_goal"][3:]], atol=1e-9)
    beside = np.concatenate([base + np.array([size, 0, 0]), base])
    assert env.unwrapped.compute_reward(np.array([beside, [*top, *base]]), seen["desired_goal"], None).tolist() == [
        -1,
        0,
    ]


def test_a_stack_of_version_1_counts_only_once_it_is_let_go(tmp_path):
    env = her.make_env(written(tmp_path, OLD_STACK)).unwrapped
    goal = env.reset(seed=0)[0]["desired_goal"]
    rewards = env.compute_reward(np.array([goal, goal]), np.array([goal, goal]), [{"holding": True}, {}])
    assert rewards.tolist() == [-1, 0]
    data, address = env.simulator.copies[0].data, env.scene.object_addresses[0]
    held = []
    for place in ([0.2, 0.2, 0.015], data.geom_xpos[env.model.body_geomadr[env.scene.anatomy.body]].copy()):
        data.qpos[address : address + 3] = place
        mujoco.mj_forward(env.model, data)
        held.append(env.simulator.holding(0))
    assert held == [False, True]


@pytest.mark.parametrize(("kind", "count"), [("push", 2), ("stack", 3)])
def test_a_task_file_states_its_objects_to_the_learner(kind, count, tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    file = str(tmp_path / "task.toml")
    assert main(["new", kind, "--objects", str(count), "--model", str(tmp_path / "arm.xml"), "--out", file]) == 0
    policy = train(file, tmp_path / "run", **SHORT).policy
    seen = her.make_env(file).reset(seed=0)[0]
    parts = count - (kind == "stack")  # the lowest cube of a stack has no goal
    columns = np.reshape(policy.inputs.goal.columns, (parts, -1))
    assert policy.planners[0].goal.parts == parts
    np.testing.assert_array_equal(seen["observation"][columns[:, :3]], seen["achieved_goal"].reshape(parts, -1)[:, :3])


def in_centimetres(env):
    def scaled_in_place(seen):
        seen["achieved_goal"] *= 100
        return seen

    return TransformObservation(env, scaled_in_place, env.observation_space)


@pytest.mark.parametrize(
    ("wrapper", "kept"), [("gymnasium.wrappers:RecordEpisodeStatistics", True), (f"{__name__}:in_centimetres", False)]
)
def test_a_wrapped_task_file_keeps_a_distance_while_its_goals_keep_their_units(wrapper, kept, tmp_path):
    task = Task(Source(written(tmp_path), wrappers=[wrapper]))
    assert (not lacking(settings_class("ddpg-her")(near_distance=0.05), task, ["near_distance"], "to-presets")) == kept


def test_success_and_the_reward_follow_the_true_state(tmp_path):
    env = her.make_env(written(tmp_path), noise=0.05).unwrapped
    env.reset(seed=0)
    env.goal = env.data.joint("cube").qpos[:3]
    steps = [env.step(np.zeros(3)) for _ in range(10)]
    assert max(np.linalg.norm(seen["achieved_goal"] - env.goal) for seen, *_ in steps) > 0.05
    for seen, reward, _, _, info in steps:
        assert (reward, info["is_success"]) == (env.compute_reward(seen["achieved_goal"], env.goal, info), True)
        assert reward == 0


def test_each_randomised_quantity_acts(tmp_path):
    file = written(tmp_path)

    def path(**changes):
        env = her.make_env(file, **changes).unwrapped
        env.reset(seed=0)
        env.data.joint("cube").qvel[0] = 0.5
        env.data.body("cube").xfrc_applied[1] = 0.2
        return np.array([env.step(np.array([0, 0, 1.0]))[0]["observation"][:6] for _ in range(6)])

    plain = path()
    assert path(friction=0.5)[-1, 3] > plain[-1, 3] + 0.005
    assert path(mass=4)[-1, 4] < plain[-1, 4] - 0.001
    assert path(gain=0.3)[1, 2] < plain[1, 2] - 0.002
    np.testing.assert_allclose(path(delay=2)[4, 2], plain[2, 2], atol=0.002)


@pytest.mark.parametrize("mass", [0.5, 4])
def test_an_object_of_any_mass_falls_at_the_same_rate(drafts, mass):
    env = her.make_env(drafts / "pick.toml", mass=mass).unwrapped
    env.reset(seed=0)
    env.data.joint("cube").qpos[2] = 1
    env.step(np.zeros(4))
    assert env.data.joint("cube").qvel[2] == pytest.approx(-9.81 * 0.05)


@settings(max_examples=10)
@given(st.sampled_from(["effector", "joints"]), st.integers(0, 99))
def test_targets_keep_to_every_limit_and_to_the_speed(drafts, control, seed):
    env = her.make_env(drafts / "pick.toml", control=control, **EXACT).unwrapped
    layout, rng = env.scene.layout, np.random.default_rng(seed)
    env.reset(seed=seed)
    targets = [env.data.ctrl.copy()]
    for action in rng.choice([-3, 0, 3], (4, env.action_space.shape[0])).repeat(12, 0):
        env.step(action)
        targets.append(env.data.ctrl.copy())
    low, high = env.model.actuator_ctrlrange.T
    assert ((low <= targets) & (targets <= high)).all()
    assert np.abs(np.diff(targets, axis=0))[:, :4].max() <= layout.joint_speed * layout.period + 1e-9
    points = env.simulator.control.chain.positions(np.array(targets)[:, :4])
    assert np.abs(np.diff(points, axis=0)).max() < 1.2 * layout.speed * layout.period


def test_the_effector_moves_as_asked_and_then_holds_still(tmp_path):
    env = her.make_env(written(tmp_path))
    start = env.reset(seed=0)[0]["observation"][:3]
    actions = [[0.5, -0.5, 0]] * 4 + [[0, 0, 0]] * 30
    path = np.array([env.step(np.float32(action))[0]["observation"][:3] for action in actions])
    np.testing.assert_allclose(path[-1] - start, [0.04, -0.04, 0], atol=0.004)
    assert np.ptp(path[-10:], axis=0).max() < 2e-4


def test_the_controller_gives_the_targets_that_training_gave(pick_run, drafts):
    env = her.make_env(drafts / "pick.toml", **EXACT).unwrapped
    policy, robot = her.load_policy(pick_run.out), her.Controller(pick_run.out / "policy.safetensors")
    for seed in (1, 2):
        seen = env.reset(seed=seed)[0]
        policy.reset()
        robot.reset()
        for _ in range(12):
            joints = {name: env.data.joint(name).qpos[0] for name in robot.joints}
            targets = robot.act(joints, {"cube": env.data.joint("cube").qpos}, {"cube": env.goal})
            seen = env.step(policy.act(seen))[0]
            assert targets == pytest.approx(
                {name: env.data.actuator(name).ctrl[0] for name in robot.actuators}, abs=1e-6
            )


READINGS = {
    "joints": {"pan": 0, "lift": -0.8, "elbow": 1.5, "wrist": 0.8, "left": 0.01},
    "objects": {"cube": (0.2, 0, 0.02, 1, 0, 0, 0)},
    "goals": {"cube": (0.2, 0.05, 0.02)},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"joints": {"pan": 0}}, "joints lacks lift"),
        ({"joints": READINGS["joints"] | {"elbow": np.nan}}, "'elbow'.*finite"),
        ({"joints": READINGS["joints"] | {"elbow": 86}}, "elbow reads 86.*radians"),
        ({"objects": {}}, "objects lacks cube"),
        ({"objects": {"cube": (0.2, 0, 0.02)}}, "qw, qx"),
        ({"objects": {"cube": (200, 0, 20, 1, 0, 0, 0)}}, "Give metres"),
        ({"objects": {"cube": (0.2, 0, 0.02, 0, 0, 0, 0)}}, "unit quaternion"),
        ({"goals": {"cube": (0.2, np.inf, 0)}}, "goals.*finite"),
    ],
)
def test_the_controller_refuses_a_bad_reading_and_goes_on_unchanged(change, message, pick_run):
    robot, twin = her.Controller(pick_run.out), her.Controller(pick_run.out)
    with pytest.raises(her.InputError, match=message):
        robot.act(**READINGS | change)
    assert robot.act(**READINGS) == twin.act(**READINGS)


def test_the_controller_needs_neither_torch_nor_mpi(pick_run):
    script = f"""
import json, sys
sys.modules.update(torch=None, mpi4py=None, gymnasium=None)
import her
print(json.dumps(her.Controller(sys.argv[1]).act(**{READINGS!r})))
"""
    assert json.loads(run(pick_run.out, program=("-c", script)).stdout) == her.Controller(pick_run.out).act(**READINGS)


def test_a_run_holds_its_task_and_meshes_and_resumes_exactly_without_the_originals(tmp_path, monkeypatch):
    (tmp_path / "home/meshes").mkdir(parents=True)
    (tmp_path / "home/meshes/chip.obj").write_text(TETRAHEDRON)
    written(tmp_path / "home", PUSH + "[randomise]\nmass = [0.5, 2]\ndelay = [0, 1]\nnoise = 0.001\n", with_mesh())
    monkeypatch.chdir(tmp_path / "home")
    train("task.toml", tmp_path / "whole", **SHORT)
    train("task.toml", "half", **SHORT | {"steps": 200})
    shutil.move("half", tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("home")
    her.train(her.Config(resume="moved", steps=400))
    assert_same_run(tmp_path / "whole", tmp_path / "moved", metrics=False)
    assert her.evaluate("moved/checkpoint", episodes=1)["env"] == "task.toml"
    her.train(her.Config(config="moved/config.toml", out="again"))
    assert_same_run(tmp_path / "whole", tmp_path / "again", metrics=False)


def test_a_stored_run_of_a_version_1_task_file_acts_the_same_and_resumes(tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/runs-v3/task-file", tmp_path / "run")
    expected = json.loads((folder / "expected.json").read_text())
    assert her.Controller(folder).act(**READINGS) == pytest.approx(expected, abs=1e-5)
    assert her.train(her.Config(resume=folder, steps=150)).steps == 150


def test_the_arm_starts_at_its_keyframe(tmp_path):
    model = ARM.replace("</mujoco>", '<keyframe><key qpos="0.2 -1.2 1.6 1 0 0"/></keyframe></mujoco>')
    env = her.make_env(written(tmp_path, model=model)).unwrapped
    env.reset(seed=0)
    assert env.data.qpos[:4].tolist() == [0.2, -1.2, 1.6, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tip"', '"tpi"', "no site or body named tpi.*It has: tip, base"),
        ("table =", 'gripper = "claw"\ntable =', "no actuator named claw.*pan motor"),
        ("size = 0.03\n", "", "no free body named cube"),
        ("table =", "tabel =", r"no key tabel. Did you mean table\?"),
        ("size = 0.03\n", "size = 0.03\nperiod = 0.1\n", "period belongs at the top"),
        ("goal = [[0.18", "goal = [[0.68", "cube's goal is out of reach"),
        ("goal = [[0.18, -0.06, 0.015], [0.26", "goal = [[180, -60, 15], [260", "millimetres"),
        ("size = 0.03", "size = 30", "millimetres"),
        ("table = 0.0", "table = 0.02", "cube starts inside the table"),
        ("table = 0.0", "", "cube falls from its start"),
        ("goal = [[0.18, -0.06, 0.015], ", "goal = [", "two opposite corners"),
        ("goal = [[0.18, -0.06, 0.015]", "goal = [[0.18, -0.06, 0.1]", "needs a gripper"),
        ("goal = [[0.18, -0.06, 0.015], [0.26, 0.06, 0.015]]", 'on = "cube"', "cannot be on cube"),
        ("table = 0.0", "format_version = 3", "newer release"),
        ("table = 0.0", "period = -1", "period = -1 cannot be used"),
        ('"arm.xml"', '"gone.xml"', "Cannot read the model"),
        ('<position name="pan motor"', '<motor name="pan motor"', "pan motor takes a force or a speed"),
        ('<position name="pan motor" joint="pan"/>', "", "joint pan.*position actuator"),
        ('<body name="base">', '<body name="base"><freejoint/>', "fixed base"),
        ('kp="60" dampratio="1"', 'kp="6e7"', "blows up"),
        ("</worldbody>", '<geom size="0.01"/>' * 2000 + "</worldbody>", "limit is 2,000"),
    ],
    ids=range(21),
)
def test_bad_input_gets_one_line_before_training(old, new, message, tmp_path):
    assert old in PUSH + ARM
    file = written(tmp_path, PUSH.replace(old, new), ARM if old in PUSH else ARM.replace(old, new))
    with pytest.raises(her.InputError, match=message) as caught:
        train(file, tmp_path / "run")
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "run").exists()


def test_a_missing_mesh_and_an_object_too_wide_to_grasp_are_named(tmp_path):
    with pytest.raises(her.InputError, match=r"needs the file .*meshes/chip\.obj"):
        her.make_env(written(tmp_path, model=with_mesh()))
    wide = PUSH.replace("table", 'gripper = "jaw"\ntable').replace("0.03\n", "[0.09, 0.09, 0.03]\n")
    with pytest.raises(her.InputError, match=r"cube is 0.09 m wide, and the gripper opens by at most 0\.07"):
        her.make_env(written(tmp_path, wide.replace("goal = [[0.18, -0.06, 0.015]", "goal = [[0.18, -0.06, 0.13]")))


def test_a_file_saved_on_windows_gives_the_same_task(tmp_path):
    clean = her.make_env(written(tmp_path)).reset(seed=0)[0]
    (tmp_path / "Zoë's.TOML").write_bytes(PUSH.replace("\n", "\r\n").encode("utf-16"))
    np.testing.assert_equal(her.make_env(tmp_path / "Zoë's.TOML").reset(seed=0)[0], clean)


def test_a_concave_finger_collides_as_its_slices(tmp_path):
    model = with_concave_finger()
    text = PUSH.replace("table", 'gripper = "jaw"\ntable')

    def gap_in_the_corner(**changes):
        env = her.make_env(written(tmp_path, text, model), **changes).unwrapped
        hand = env.data.body("hand")
        env.data.joint("cube").qpos = [*hand.xpos + hand.xmat.reshape(3, 3) @ [0.078, 0.082, 0.005], *hand.xquat]
        mujoco.mj_forward(env.model, env.data)
        return env.data.contact.dist.min(initial=0)

    assert gap_in_the_corner(firm_contacts=False) < -0.005 < -0.001 < gap_in_the_corner()


@pytest.mark.learns
def test_vary_changes_one_thing_at_a_time(pick_run, expert, tmp_path, capsys):
    varied = ["--vary", "delay=0,4", "--vary", "noise=0.5", "--episodes=30", "--json"]
    assert main(["eval", str(expert.out), *varied]) == 0
    rows = json.loads(capsys.readouterr().out)["vary"]
    assert [(row["name"], row["value"]) for row in rows] == [("delay", 0), ("delay", 4), ("noise", 0.5)]
    assert rows[0]["mean_return"] == her.evaluate(expert.out, episodes=30)["mean_return"]
    assert max(row["interval"][1] for row in rows[1:]) < rows[0]["interval"][0]
    plot = ["--plot", str(tmp_path / "a.png")]
    assert main(["eval", str(pick_run.out), "--vary", "gain=0.5,2", "--episodes=1", *plot]) == 0
    assert "| gain | 0.5 |" in capsys.readouterr().out
    assert (tmp_path / "a.png").exists()
    for source, word, message in [(pick_run, "mass=-1", "greater than 0"), (expert, "friction=2", "--vary friction=2")]:
        assert main(["eval", str(source.out), "--vary", word]) == 2
        assert message in capsys.readouterr().err
