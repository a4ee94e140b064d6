"""Frontier goals and waypoints."""

import dataclasses
import itertools
import json
import shutil

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
from helpers import (
    TESTS,
    agent_for,
    aid_of,
    assert_same_run,
    explored,
    flags,
    run,
    train,
    train_until,
)
from hypothesis import given
from hypothesis import strategies as st

import her
from her.aids import landmarks
from her.aids.frontier import Frontier
from her.aids.waypoints import WaypointMap, next_landmarks, routes
from her.cli import main
from her.envs.rollout import play_policy
from her.formats.config_file import read_config
from her.goals.nearest import squared_distances
from her.goals.point import GOAL_KEYS, Point, Reading
from her.planners.waypoints import Waypoints
from her.replay.view import Replay
from her.reports import route_map
from her.reports.goal_map import goal_map

SHORT = {"episodes_per_cycle": 1, "eval_episodes": 2, "eval_every": 800, "steps": 3200}
FAR = {"frontier": True, "waypoints": True, "length_scale": 0.1}
# A corridor that runs right, up, and back left. Its two ends are near each other.
HAIRPIN = np.float32([[0, 0], [1, 0], [2, 0], [3, 0], [3, 1], [3, 2], [2, 2], [1, 2], [0, 2]])


def hairpin():
    lengths = np.sqrt(squared_distances(HAIRPIN, HAIRPIN))
    table = routes(next_landmarks(np.eye(9, k=1) + np.eye(9, k=-1)), lengths, ahead=2.5)
    return Waypoints(Point(2), HAIRPIN, table, reach=2.0)


def config_of(trained):
    return read_config(trained.out / "config.toml")


@pytest.fixture(scope="module")
def zigzag(tmp_path_factory):
    return train("far:Zigzag-v0", tmp_path_factory.mktemp("far") / "zigzag", **SHORT)


def test_a_route_follows_the_moves_and_cuts_no_corner():
    assert hairpin().route([0, 0], [0, 2]).tolist() == [[2, 0], [3, 0], [3, 2], [1, 2]]
    assert hairpin().route([0, 0], [2, 0]).tolist() == []


def test_the_next_goal_is_within_reach_and_only_the_last_is_near():
    starts, goals = np.float32([[[0, 0], [2, 0], [1, 2], [0, 0]], [[0, 2], [0, 2], [0.1, 2], [-9, 0]]])
    # The second waypoint is 1 away, and is shown at 0.6 of the reach.
    expected = [[2, 0], [3.2, 0], [0.1, 2], [-2, 0]]
    np.testing.assert_allclose(hairpin().plan(np, Reading(None, starts, goals), None)[0], expected, atol=1e-6)


def test_the_cheapest_route_wins_and_a_goal_without_one_is_headed_for_directly():
    costs = np.array([[0, 1, 5, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]], float)
    assert next_landmarks(costs)[:3].tolist() == [[0, 1, 1, 3], [2, 1, 2, 3], [0, 0, 2, 3]]


@given(st.integers(0, 10**6), st.integers(1, 5), st.floats(0.2, 2))
def test_landmarks_cover_every_point_and_keep_apart(seed, width, spacing):
    old, new = np.random.default_rng(seed).normal(1000, 1, (2, 40, width))
    first = landmarks.covering(old[:0], old, spacing)
    both = landmarks.covering(first, new, spacing)
    np.testing.assert_array_equal(both[: len(first)], first)
    assert squared_distances(both, np.vstack([old, new])).min(1).max() <= spacing**2 + 1e-9
    assert all(np.linalg.norm(one - other) > spacing for one, other in itertools.combinations(both, 2))


def test_the_map_stays_bounded_and_connected(monkeypatch):
    monkeypatch.setattr(landmarks, "MOST_LANDMARKS", 6)
    agent = agent_for("far:Zigzag-v0", **FAR | {"length_scale": 0.01})
    for _ in range(2):
        agent.cycle()
    aid = aid_of(agent, landmarks.Landmarks)
    assert 1 < len(aid.points) <= 6
    assert aid.spacing > 0.01
    assert aid.moves.shape == agent.policy.planners[0].routes.shape == (len(aid.visits),) * 2
    assert np.linalg.matrix_power(aid.moves | aid.moves.T | np.eye(len(aid.points), dtype=bool), 6).all()


def test_hindsight_goals_are_near_and_replay_keeps_the_real_ones():
    agent = agent_for("far:Zigzag-v0", **FAR)
    agent.cycle()
    replay, steps = Replay(agent.batches.store), np.arange(1600)
    goals = agent.parts.strategy(replay, steps, np.random.default_rng(0)).numpy()
    assert 0.39 < np.linalg.norm(goals - replay.achieved(steps), axis=1).max() <= 0.4 + 1e-6
    for episode in explored(agent):
        real = agent.task.env.reset(seed=episode.seed)[0]["desired_goal"]
        assert np.allclose(episode.observations["desired_goal"], real)


def test_progress_is_paid_for_up_to_a_brisk_pace():
    agent = agent_for("far:Zigzag-v0", **FAR)
    agent.cycle()
    store, columns, rng = agent.batches.store, agent.columns, np.random.default_rng(0)
    samples = agent.batches.hindsight.relabel(store, store.at(np.arange(3)), rng)
    for rows, places in (
        (samples.now, [[0.3, 0.4], [0, 0.1], [0, 0.2]]),
        (samples.after, [[0, 0.495], [0, 0.2], [0, 0.1]]),
    ):
        rows[:, columns.achieved], rows[:, columns.desired] = rows.new_tensor(places), 0
    aid_of(agent, WaypointMap).edit(samples, agent.batches.hindsight, rng)
    np.testing.assert_allclose(samples.bonus, [0.4, -2, 1], atol=1e-5)


def test_both_turn_on_for_far_goals_only_and_can_be_switched_off(zigzag, point_run, tmp_path):
    off = train("far:Zigzag-v0", tmp_path, **SHORT | {"steps": 800, "waypoints": False})
    found = [(one["frontier"], one["waypoints"], one["goal_input"]) for one in map(config_of, (zigzag, point_run, off))]
    assert found == [(True, True, "relative"), (False, False, "difference"), (True, False, "difference")]
    assert [bool(one.policy.planners) for one in (zigzag, point_run, off)] == [True, False, False]


def test_a_robot_that_strong_actions_make_no_faster_gets_a_narrow_range(zigzag, tmp_path):
    gentle = train("far:Saturates-v0", tmp_path, **SHORT | {"steps": 1200})
    assert [config_of(one)["action_range"] for one in (zigzag, gentle)] == [1, 0.25]
    assert main(["export", str(tmp_path / "checkpoint"), "--out", str(tmp_path / "p.onnx")]) == 0
    seen = dict(zip(GOAL_KEYS, np.random.default_rng(0).uniform(-1, 1, (3, 50, 2)).astype(np.float32), strict=True))
    policy = her.load_policy(tmp_path / "checkpoint")
    assert 0 < np.abs(policy.act(seen)).max() <= 0.25
    (exported,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(["action"], seen)
    np.testing.assert_allclose(exported, policy.act(seen), atol=2e-5)


def test_an_episode_that_stands_still_is_cut_short_and_fined():
    agent = agent_for("far:Zigzag-v0", **FAR, gamma=0.9, episodes_per_cycle=1)
    frontier = aid_of(agent, Frontier)
    frontier.map.spacing = 10  # every move is then a standstill
    assert [len(episode) for episode in explored(agent)] == [32]  # three look-aheads of ten steps, and two
    path = np.concatenate([np.linspace([9, 0], [1, 0], 5), np.zeros((26, 2))])
    assert frontier._stranded(path, path)[:, 0].tolist() == [0] * 5 + [1] * 25
    assert not frontier._stranded(path[:20], path[:20]).any()


@pytest.mark.parametrize("name", ["waypoints", "stages"])
def test_a_stored_run_with_a_planner_acts_the_same_and_resumes(name, tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/runs-v3" / name, tmp_path / "run")
    expected, settings = json.loads((folder / "expected.json").read_text()), her.Config(config=folder / "config.toml")
    action = her.load_policy(folder).act(her.make_env(settings.env).reset(seed=0)[0])
    assert action.tolist() == pytest.approx(expected["action"], abs=1e-5)
    assert her.train(her.Config(resume=folder, steps=settings.steps + 60)).metrics[-1]["updates"] > expected["updates"]


@pytest.mark.parametrize("env", ["far:Saturates-v0", "far:Pucks-v0"])
def test_a_teacher_with_a_planner_advises_what_its_policy_does(env):
    given = FAR | {"action_range": 0.25} if "Sat" in env else {"goal_parts": 2, "effector": [0, 1], "past_actions": 1}
    agent = agent_for(env, **given, episodes_per_cycle=2)
    agent.cycle()
    (episode,) = play_policy(agent.policy, agent.task.envs, [1], 40)
    features = agent.task.observation_spec.features(episode.observations)
    advised, _ = agent.actions_and_values(features[:-1], episode.actions)
    np.testing.assert_allclose(advised, episode.actions, atol=1e-3)
    unplanned = dataclasses.replace(agent.policy, planners=())
    assert np.abs(next(play_policy(unplanned, agent.task.envs, [1], 40)).actions - advised).max() > 0.01
    assert np.abs(next(agent.stored_episodes())[1]).max() <= given.get("action_range", 1)


def test_teachers_with_planners_are_distilled(zigzag, tmp_path):
    short = ["--steps=400", "--first-updates=20", "--hidden-size=16", "--eval-episodes=2", "--stored-steps=800"]
    assert main(["distil", str(zigzag.out), str(zigzag.out), "--out", str(tmp_path), *short]) == 0
    assert her.load_policy(tmp_path).act(her.make_env("far:Zigzag-v0").reset(seed=0)[0]).shape == (2,)


def test_a_resumed_run_equals_an_uninterrupted_one(zigzag, tmp_path):
    train_until(1600, "far:Zigzag-v0", tmp_path, **SHORT)
    her.train(her.Config(resume=tmp_path))
    assert_same_run(zigzag.out, tmp_path)


@pytest.mark.parametrize("learners", ["all", pytest.param("1", marks=pytest.mark.slow)])
def test_ranks_share_one_map_and_resume_exactly(learners, tmp_path):
    options = SHORT | {"env": "far:Zigzag-v0", "learners": learners}
    for name, steps in (("whole", 3200), ("parts", 1600)):
        run("train", "--out", tmp_path / name, *flags(**options | {"steps": steps}), ranks=2)
    run("train", "--resume", tmp_path / "parts", "--steps", 3200, ranks=2)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert len(her.load_policy(tmp_path / "whole/checkpoint").planners[0].landmarks) > 5


def test_the_saved_policy_and_its_export_hold_the_planner(zigzag, tmp_path):
    assert main(["export", str(zigzag.out / "checkpoint"), "--out", str(tmp_path / "p.onnx")]) == 0
    places, goals = np.random.default_rng(0).uniform(-1, 1, (2, 50, 2)).astype(np.float32)
    seen = {"observation": places, "achieved_goal": places, "desired_goal": goals}
    policy = her.load_policy(zigzag.out / "checkpoint")
    np.testing.assert_array_equal(policy.act(seen), zigzag.policy.act(seen))
    (exported,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(["action"], seen)
    np.testing.assert_allclose(exported, policy.act(seen), atol=2e-5)
    assert np.abs(policy.actions(seen) - exported).max() > 0.01


def test_the_plot_and_the_video_show_waypoints(zigzag, tmp_path):
    result = her.evaluate(zigzag, episodes=4)
    drawn = [line.get_xydata().tolist() for line in goal_map(result).axes[0].lines]
    assert drawn == [[*one["waypoints"], one["goal"]] for one in result["per_episode"]]
    video = her.render(zigzag, tmp_path / "v.mp4", episodes=1)
    width, height = next(imageio_ffmpeg.read_frames(video.path))["size"]
    assert width / height == pytest.approx((47 + 33) / 33, rel=0.05)
    picture = route_map.beside(np.zeros((100, 10, 3), np.uint8), hairpin(), HAIRPIN[0], HAIRPIN[-1])
    assert tuple(picture[78, 10 + 92]) == route_map.WAYPOINT  # the corner at (3, 0)


def test_a_warm_start_keeps_to_waypoints(zigzag, tmp_path):
    assert train("toys:Point-v0", tmp_path, steps=200, init_from=str(zigzag.out)).policy.planners


def test_waypoints_without_hindsight_are_refused():
    with pytest.raises(her.InputError, match="relabel is none"):
        agent_for("far:Zigzag-v0", waypoints=True, relabel="none")


@pytest.mark.learns
@pytest.mark.slow
def test_a_large_maze_is_solved_with_no_settings(tmp_path):
    assert train("PointMaze_Large_Diverse_GR-v3", tmp_path, {}, steps=40_000, eval_every=10**6).success_rate >= 0.9
