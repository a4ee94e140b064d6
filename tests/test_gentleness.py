"""Real sensors, gentle control, and the conduct that `her eval` reports."""

import functools
import json
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from helpers import train
from small_arm import ARM, EXACT, GRIP, edited, written
from test_controller import Wild
from test_jobs import JOBS, TINY, controlled, example, go

import her
from her.arms.task.droop import Droop
from her.arms.task.export import write_scene
from her.arms.task.fingers import Fingers
from her.arms.task.layout import Gripper
from her.arms.task.sensors import Sensors
from her.arms.task.tracks import Tracks
from her.cli import main
from her.envs.rollout import Episode
from her.evaluation.conduct import conduct, episode_conduct


@functools.cache
def faulty(name="block", **faults):
    env = her.make_env(JOBS / f"{name}.toml", **EXACT | faults).unwrapped
    env.robot.watch_conduct()
    return env


def readings(count=1, **faults):
    """Of a block that moves by 1 mm in each period, less where it is."""
    sensors, poses = Sensors(faulty(**faults).scene, np.random.default_rng(0)), np.tile(np.eye(7)[3], (count, 1, 1))
    poses[:, 0, 0] = 0.001 * np.arange(count)
    return np.array([sensors.tracked(pose) - pose for pose in poses])[:, 0, :3]


def test_each_fault_of_the_tracker_has_its_stated_size():
    np.testing.assert_allclose(readings(6, lag=3)[:, 0], [0, -0.001, -0.002, -0.003, -0.003, -0.003], atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(readings(3, bias=0.005), axis=1), 0.005)
    lost = np.isnan(readings(4000, dropout=0.1)[:, 0])
    assert lost.mean() == pytest.approx(0.1, abs=0.03) and lost.sum() / (np.diff(lost * 1) == 1).sum() > 2
    assert readings(2000, jumps=0.05).any(1).mean() == pytest.approx(0.05, abs=0.02)


def test_a_joint_s_zero_is_off_and_its_link_trails_by_the_backlash():
    offsets = Sensors(faulty(joint_offset=0.02).scene, np.random.default_rng(0)).joints(np.zeros(5))
    assert 0.01 < np.abs(offsets).max() <= 0.02
    sensors = Sensors(faulty(backlash=0.02).scene, np.random.default_rng(0))
    links = [sensors.driven(np.full(6, target))[0] for target in (0, 0.005, 0.1, 0.09, 0)]
    assert links == pytest.approx([0, 0, 0.09, 0.09, 0.01]) and sensors.joints(np.full(5, 0.01)) == pytest.approx(0)


def grasped(env, seed=0):
    env.reset(seed=seed)
    block = env.data.joint("block").qpos[:3].copy()
    env.goal = np.array([0.29, 0.08, 0.11])
    go(env, block, 1, 40)
    return block, go(env, block, -1, 10)


def test_a_held_object_is_seen_where_it_is_though_its_readings_are_late_lost_or_wrong():
    env = faulty(lag=3, dropout=0.2, jumps=0.1)
    block, _ = grasped(env)
    for _ in range(8):
        seen = env.step(np.array([-0.5, 0, 0.6, -1]))[0]
        assert np.linalg.norm(seen["achieved_goal"] - env.data.joint("block").qpos[:3]) < 0.012
    assert seen["achieved_goal"][2] > block[2] + 0.04


@pytest.mark.parametrize("force", [4, 8])
def test_the_fingers_squeeze_no_harder_than_asked_and_their_target_stays_near(force):
    env = faulty(grip_force=force)
    squeeze = grasped(env)[1][4]["conduct"]["squeeze"]
    assert 0.6 * force < squeeze <= force
    # On a servo with no force limit, that target would squeeze with this much.
    unlimited = 1500 * (env.data.joint("left").qpos[0] - env.data.actuator("jaw").ctrl[0]) / 2
    assert unlimited <= force


@pytest.mark.parametrize(("gentle", "hits"), [(True, False), (False, True)])
def test_a_gentle_arm_keeps_off_the_table_whatever_its_actions(gentle, hits):
    env, rng, forces = faulty("block", gentle=gentle), np.random.default_rng(0), []
    env.reset(seed=0)
    for action in rng.choice([-1, 1], (8, 3)).repeat(8, 0):
        forces.append(env.step(np.array([*action[:2], -1, 1]))[4]["conduct"]["hit"])
    assert (max(forces) > 10) == hits


class Eager(Wild):
    """Shakes at full tilt."""

    def act(self, observation):
        self.seen["steps"] += 1
        return np.full(self.size, (-1.0) ** (self.seen["steps"] // 2))


def driven(name="block"):
    env = example(name)
    env.reset(seed=0)
    robot = her.Controller(Eager(json.loads(json.dumps(env.robot.description())), env.action_space.shape[0], 0))

    def play(periods, **changes):
        """How far the targets moved in each period."""
        targets = []
        for _ in range(periods):
            arguments = dict(zip(("joints", "objects", "goals"), controlled(env, robot), strict=True)) | changes
            targets.append(list(robot.act(**arguments).values()))
            env.data.ctrl = targets[-1]
            mujoco.mj_step(env.model, env.data, 10)
        return np.abs(np.diff(targets, axis=0)).max(1)

    return env, robot, play


@pytest.mark.parametrize(("pose", "patience"), [(None, 11), ((0.6, 0.3, 0.015, 1, 0, 0, 0), 2)])
def test_the_arm_holds_still_while_its_object_is_lost_or_out_of_reach(pose, patience):
    _, robot, play = driven()
    assert not play(4, objects={"block": pose}).any()
    assert play(6)[2:].all()
    moves = play(16, objects={"block": pose})
    assert not moves[patience:].any() and not robot.done
    assert play(6)[2:].all()


def test_the_arm_holds_still_at_the_goal_and_goes_on_when_that_moves():
    env, robot, play = driven()
    moves = play(10, goals={"block": env.data.joint("block").qpos[:3] + np.array([0.005, 0, 0])})
    assert moves[:2].all() and not moves[2:].any() and robot.done  # the fourth reading at the goal stops it
    assert play(6)[2:].all() and not robot.done


def test_a_target_changes_its_speed_smoothly():
    env = example("drawer")
    env.reset(seed=0)
    control = env.simulator.control
    path = []
    for action in [1, -1] * 6:
        env.step(np.array([action, 0, 0, 1]))
        path.append(control.chain.positions(control.commanded)[0, 0])
    assert np.abs(np.diff(path)).max() < 0.5 * 0.4 * 0.05


@pytest.mark.parametrize(
    ("hand", "seen"),
    [((-0.03, 0, 0), 0.028), ((-0.03, 0.03, 0), 0), ((-0.03, 0, 0.03), 0), ((0.001, 0, 0), 0), ((-0.07, 0, 0), 0)],
    ids=["through it", "beside it", "over it", "away from it", "short of it"],
)
def test_a_late_reading_of_a_pushed_object_is_moved_ahead_of_the_hand(hand, seen):
    given = {"things": ["box"], "scenery": [], "sizes": [0.04], "period": 0.05, "speed": 0.4, "gentle": True}
    tracks, row = (
        Tracks(SimpleNamespace(**given, gripper=None, symmetry=0, handles={}, tip=[0.008, 0.01]), 1),
        np.arange(1),
    )
    stale, move = np.array([[[0.0, 0, 0, 1, 0, 0, 0]]]), np.array([[0.01, 0, 0]])
    tracks.begin(row, stale)
    for step in range(3):
        tracks.update(row, stale, hand + step * move, move, np.zeros(1, bool))
    # The hand has gone 3 cm, and touches the box from half its size and the tip's radius.
    np.testing.assert_allclose(tracks.poses[0, 0, :3], [seen, 0, 0], atol=1e-9)


def test_a_hand_that_hangs_below_its_target_droops_and_one_that_is_late_does_not():
    droop, rows = Droop(SimpleNamespace(period=0.2, droop=0), 3), np.arange(3)
    droop.begin(rows, np.full(3, 0.1))
    # One sags by 8 mm, one is half of the way up to a new target, and one is still on its way down.
    seen = droop.update(rows, np.array([0.1, 0.14, 0.06]), np.array([0.092, 0.12, 0.08]))
    np.testing.assert_allclose(seen, [0.008, 0, 0], atol=1e-12)
    for _ in range(5):
        seen = droop.update(rows[:1], np.array([0.1]), np.array([0.1]))
    assert seen == pytest.approx([0.004])


def test_the_expected_droop_is_what_the_model_s_arm_sags_by():
    env = her.make_env(JOBS / "block.toml", **EXACT | {"gain": 0.5, "mass": 1, "arm_start": "ready"}).unwrapped
    start = env.reset(seed=0)[0]["observation"][2]
    sag = start - [env.step([0, 0, 0, 1])[0]["observation"][2] for _ in range(20)][-1]
    assert sag > 0.002 and env.scene.layout.droop == pytest.approx(sag, rel=0.2)


def test_an_arm_that_sags_by_more_than_its_clearance_still_keeps_off_the_table():
    env = her.make_env(JOBS / "tee.toml", **EXACT | {"gain": 0.3, "period": 0.05}).unwrapped
    env.robot.watch_conduct()
    env.reset(seed=0)
    hits = [env.step([0, 0])[4]["conduct"]["hit"] for _ in range(40)]
    control, layout = env.simulator.control, env.scene.layout
    assert control.chain.positions(control.commanded)[0, 2] - control.places[0, 0, 2] > layout.floor
    assert max(hits[20:]) == 0


def test_an_empty_hand_stays_open_until_it_is_around_an_object():
    env = faulty()
    env.reset(seed=0)
    block, fingers = env.data.joint("block").qpos[:3].copy(), env.simulator.control.fingers
    go(env, block + np.array([0, 0, 0.06]), -1, 20)
    assert fingers.asked[0] == 1
    control, row, shut = env.simulator.control.copy(), np.arange(1), np.array([[0, 0, -1, -1]])
    for _ in range(15):  # the targets go down, and the arm is not seen to follow
        control.targets(row, shut)
    assert control.chain.positions(control.commanded)[0, 2] < 0.025 and control.fingers.asked[0] == 1
    go(env, block, -1, 30)
    assert fingers.gripping[0]


@pytest.mark.parametrize(("job", "name", "keeps"), [("block", "block", True), ("bin", "cube", False)])
def test_an_object_is_let_go_in_the_air_only_if_it_has_a_seat(job, name, keeps):
    env = faulty(job)
    env.reset(seed=0)
    place = env.data.joint(name).qpos[:3].copy()
    for height, grip in ((0.06, 1), (0, -1), (0.06, -1), (0.06, 1)):
        go(env, place + np.array([0, 0, height]), grip, 25)
    assert (env.data.joint(name).qpos[2] > 0.05) == keeps
    go(env, place, 1, 25)
    assert not env.simulator.control.fingers.gripping[0]


def test_exploration_leads_the_hand_to_the_middle_of_a_long_object():
    assert faulty().robot.known_settings()["reach_distance"] == pytest.approx(0.8 * 0.025)


def test_the_limit_on_the_squeeze_leaves_damped_fingers_their_speed(tmp_path):
    model = edited(ARM, '<joint name="left"', '<joint name="left" damping="200"')
    path = written(tmp_path, "format_version = 2\n" + GRIP, model)

    def top_speed(**keys):
        env = her.make_env(path, **keys).unwrapped
        servo, joint = env.model.actuator("jaw"), env.model.joint("left")
        stalled = -servo.biasprm[1] * np.ptp(env.scene.layout.gripper.targets)
        return min(servo.forcerange[1] if servo.forcelimited[0] else np.inf, stalled) / joint.damping[0], env

    speed, env = top_speed(grip_force=1)
    assert env.model.joint("left").damping[0] < 100 and speed == pytest.approx(top_speed(gentle=False)[0], rel=0.01)
    write_scene(env.simulator, tmp_path / "scene.xml")
    saved = mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml"))
    np.testing.assert_allclose(saved.dof_damping, env.model.dof_damping, rtol=1e-4)
    np.testing.assert_allclose(saved.dof_armature, env.model.dof_armature, rtol=1e-4)


@pytest.mark.parametrize(
    ("openings", "asked", "grips"),
    [([0.8, 0.5, 0.5, 0.5], 0, True), ([0.8, 0.5, 0.5, 0.4, 0.4], 0, False), ([1.2] * 5, 1, False)],
    ids=["stalled", "still pushing it across", "swung past open"],
)
def test_fingers_grip_only_once_they_have_stayed_stalled(openings, asked, grips):
    fingers, row = Fingers(SimpleNamespace(period=0.05, gripper=Gripper("a", "a", (0, 1), (0, 1))), 1), np.arange(1)
    fingers.begin(row, np.array([[asked]]))
    for opening in openings:
        fingers.feel(row, np.array([[opening]]))
    assert fingers.gripping[0] == grips


def test_conduct_is_summed_up_from_the_steps():
    def episode(success, hit):
        steps = [
            {"period": 0.25, "speed": step, "target_change": 0.1, "hit": hit * step, "push": 2, "squeeze": step}
            for step in range(6)
        ]
        return Episode(0, {}, np.zeros(6), np.zeros(6), np.array(success), False, [{"conduct": one} for one in steps])

    played = [episode([1, 0, 1, 1, 1, 1], 3), episode([0, 0, 0, 0, 0, 1], 1)]
    assert conduct(list(map(episode_conduct, played))) == pytest.approx(
        {"speed_at_goal": 4.5, "target_change": 0.1, "hit_share": 0.5}
        | {"peak_hit_force": 15, "peak_push_force": 2, "peak_grip_force": 5}
    )


@pytest.mark.slow
def test_her_eval_reports_conduct_and_varies_each_fault(tmp_path, capsys):
    run = str(train(str(JOBS / "block.toml"), tmp_path, **TINY, env_kwargs={"horizon": 8}).out)
    assert main(["eval", run, "--episodes=2"]) == 0
    assert "conduct: it never stays at the goal; targets change by" in capsys.readouterr().out
    faults = ["lag=1", "dropout=0.5", "jumps=0.5", "bias=0.01", "joint_offset=0.02", "backlash=0.02"]
    assert main(["eval", run, "--episodes=2", "--json", *(f"--vary={one}" for one in faults)]) == 0
    assert [row["conduct"]["hit_share"] for row in json.loads(capsys.readouterr().out)["vary"]] == [0] * 6
