"""A hand that pushes at the table's level, and the frame that faces the goal."""

import numpy as np
import onnxruntime
import pytest
from helpers import agent_for, assert_same_run, explored, train, train_until
from small_arm import ARM, PUSH, edited, written

import her
from her.arms.task.goals import turned
from her.arms.task.pushing import LevelMoves, clear_radius
from her.goals.frames import FacingGoal
from her.goals.point import Reading
from her.inputs.history import History
from her.policies.export import export

LEVEL = 'format_version = 2\ngripper = "jaw"\nopening = 0\n' + PUSH
POST = '<geom name="post" type="box" size="0.002 0.002 0.02" pos="0.22 0.01 0.02"/>'


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return written(tmp_path_factory.mktemp("level"), LEVEL)


@pytest.fixture(scope="module")
def env(task):
    return her.make_env(task).unwrapped


def test_the_scene_is_seen_from_the_object_with_its_goal_straight_ahead():
    goal, past = FacingGoal(3, (), [0, 1], 5, [[0, 1]], [[3, 4]]), History(1, 1, 8, 2)
    # The goal lies 2 to the north, so north becomes the first axis and west the second.
    achieved, desired, observation = np.array([[1.0, 1, 7]]), np.array([[1.0, 3, 8]]), np.array([[0.0, 1, 9, 0, 5]])
    history = np.array([[1.0, 0, 9, 0, 2, 3, 0, 4, 0, 0.5]])
    shown = goal.shown(Reading(observation, achieved, desired, history), past)
    expected = [[0, 1, 9, 5, 0]], [[0, 0, 7]], [[2, 0, 8]], [[0, -1, 9, 2, 0, 0, -3, 4, 0.5, 0]]
    for own, values in zip(shown, expected, strict=False):
        np.testing.assert_allclose(own, values, atol=1e-9)
    ahead = np.array([[1, 0]], np.float32)
    np.testing.assert_allclose(goal.actions_out_of_frame(achieved, desired, ahead), [[0, 1]], atol=1e-6)
    np.testing.assert_allclose(goal.actions_into_frame(achieved, desired, ahead), [[0, -1]], atol=1e-6)


def test_every_vector_of_a_level_hand_s_observation_is_turned(env):
    """A column that was left out would show the networks how the scene lies in the world."""
    places, vectors = env.simulator.control.plane_columns(*env.observation_space["observation"].shape)
    env.reset(seed=0)
    for _ in range(12):
        seen = env.step([0.7, -0.4])[0]["observation"]
    rest = np.delete(seen, places + vectors)
    control, pose = env.simulator.control, env.simulator.control.tracks.poses[0, 0]
    np.testing.assert_allclose(seen[places], control.places[0, :, :2].ravel())
    yaw = 2 * np.arctan2(pose[6], pose[3])
    np.testing.assert_allclose(seen[vectors[-4:]], 0.5 * turned(np.eye(3)[:2], yaw)[:, :2].ravel(), atol=0.05)
    # What is left are heights, their changes, and the upright parts of the object's axes.
    np.testing.assert_allclose(rest, seen[2::3])


def test_a_high_hand_comes_down_beside_the_object_and_a_far_one_is_drawn_back(env):
    layout = env.scene.layout
    radius, step = clear_radius(layout), layout.speed * layout.period
    assert radius == pytest.approx(0.015 * 2**0.5 + layout.tip[1]) and 0 < layout.tip[0] <= layout.tip[1] < 0.03
    gaps = np.array([0.5 * radius, radius + step, radius + step, radius + 1.5 * step, radius + 9 * step])
    moves = LevelMoves(layout)(np.tile([0, 0.5], (5, 1)), gaps[:, None] * [1, 0], np.array([0.05, 0.05, 0, 0, 0]))
    down = 0.05 * (1 - 0.5 ** (1 / 3)) / step  # half of the way in three periods
    expected = [[1, 0, 0], [0, 0, -down], [0, 0.5, 0], [-0.5, 0.5, 0], [-1, 0.25, 0]]
    np.testing.assert_allclose(moves, expected, atol=1e-9)


def test_the_hand_stays_low_and_near_whatever_its_action(env):
    env.reset(seed=3)
    for _ in range(45):
        seen = env.step([-1, 0.2])[0]["observation"]
    layout = env.scene.layout
    assert seen[2] < 0.03 and np.linalg.norm(seen[:2] - seen[3:5]) < clear_radius(layout) + 2.5 * layout.speed / 20


@pytest.mark.parametrize(
    ("text", "model"),
    [
        (LEVEL, edited(ARM, "<worldbody>", "<worldbody>" + POST)),
        ("gentle = false\n" + LEVEL, ARM),
        (edited(LEVEL, "format_version = 2", "format_version = 1"), ARM),
    ],
    ids=["a post in the way", "not gentle", "version 1"],
)
def test_elsewhere_the_policy_keeps_its_height_and_the_world_s_frame(text, model, tmp_path, task):
    other = written(tmp_path, text, model)
    assert [her.make_env(own).action_space.shape for own in (task, other)] == [(2,), (3,)]
    assert [agent_for(own).settings.facing_actions for own in (task, other)] == [[0, 1], None]


def test_the_export_acts_like_the_policy_even_right_at_the_goal(task, tmp_path):
    agent = agent_for(task, past_actions=2)
    episode = explored(agent)[0]
    export(agent.policy, tmp_path / "p.onnx")
    policy, session = agent.policy, onnxruntime.InferenceSession(tmp_path / "p.onnx")
    memory = np.zeros((1, policy.memory_size), np.float32)
    for step in range(5):
        seen = {key: np.float32(rows[[step]]) for key, rows in episode.observations.items()}
        seen |= {"desired_goal": seen["achieved_goal"]} if step == 4 else {}
        action, memory = session.run(None, seen | {"memory": memory})
        np.testing.assert_allclose(action, policy.choose(seen), atol=1e-4)


def test_a_run_resumes_exactly(task, tmp_path):
    options = {"steps": 900, "eval_episodes": 1, "episodes_per_cycle": 3}
    whole = train(task, tmp_path / "whole", **options)
    assert isinstance(whole.policy.inputs.goal, FacingGoal)
    train_until(400, task, tmp_path / "cut", **options)
    her.train(her.Config(resume=tmp_path / "cut"))
    assert_same_run(whole.out, tmp_path / "cut")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"facing_actions": [0, 4]}, "2 different numbers below 4"),
        ({"facing_places": "off", "facing_vectors": "off"}, "needs the columns to turn"),
        ({"facing_places": [0, 1, 3]}, "pairs of columns below 25"),
        ({"facing_places": [0, 1], "facing_vectors": [1, 2]}, "none named twice"),
        ({"facing_places": [0, 1], "goal_angle": [2]}, "not one point in a plane"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(her.InputError, match=message):
        agent_for("FetchPush-v4", **{"facing_actions": [0, 1]} | settings)
